# A mistake on purpose: the README shows what psdesc says about it.
runner:
  sync_mode: async
hyper_parameters:
  optimizer:
    class: Adam
    lr_scheduler: {class: NoamDecay, d_model: 64, warmup_steps: 4000}
