"""What a smoke run can find."""

from psdesc._core.findings import Rule

NOT_FINITE = Rule(
    "smoke-not-finite",
    "error",
    "The loss or a parameter became NaN or infinite.",
    "Paddle goes on training and saves the broken values. Look at the learning rates, and at the "
    "initializers of the optimizer's state.",
)
LOSS_NOT_FALLING = Rule(
    "smoke-loss",
    "error",
    "The model does not learn.",
    "Its loss did not fall, stays far above that of a constant guess, or the network died. Usually a "
    "learning rate is far too high, a dense input is not scaled, or the gradients do not reach the servers. "
    "It is a warning where the run was too short to tell.",
)
UNSTEADY = Rule(
    "smoke-unsteady",
    "error",
    "The loss fell, and then gave back all that it had gained.",
    "Such a job ends well or badly by luck, and worse the longer it runs. Lower the rate.",
)
NOT_MOVING = Rule(
    "smoke-frozen",
    "error",
    "A part of the model that has a gradient does not move on the servers.",
    "Paddle says nothing, and the loss may still fall because the rest of the model learns.",
)
UPHILL = Rule(
    "smoke-uphill",
    "error",
    "A part of the model moves with its gradient instead of against it, or gets another's gradient.",
    "Paddle says nothing. Look for a negative learning rate, reversed bounds, a rule that adds, or "
    "gradient names that do not pair up with the variables.",
)
FROZEN_MOVED = Rule(
    "smoke-frozen-moved",
    "error",
    "A parameter that the program freezes changed.",
    "The TrainerDesc lists it in a dense table, so pulls overwrite it.",
)
STALE_COPY = Rule(
    "smoke-stale-copy",
    "error",
    "A trainer's copy of a parameter does not follow the servers.",
    "The trainer computes gradients from old or scrambled weights. Look at `pull_dense_param`, "
    "`program_config` and the device worker in the TrainerDesc.",
)
CHECKPOINT = Rule(
    "smoke-checkpoint",
    "error",
    "A checkpoint does not bring back what was saved.",
    "Either the values after a load differ from the saved ones, or a run that is resumed ends differently "
    "from one that never stopped.",
)
UNTRAINED = Rule(
    "smoke-untrained",
    "warning",
    "A table, or a part of one, was not trained by the run.",
    "No program uses the table, or the run was too short to reach that part, or the data never selects it.",
)
SYNC_MODE = Rule(
    "smoke-sync-mode",
    "warning",
    "Sync mode passes here, but not on Paddle's CPU wheel.",
    "Paddle 2.6.2 for CPU segfaults in `send_barrier`, also on its own descriptors. The torch engine follows "
    "what the source intends.",
)
STATE_NOT_SAVED = Rule(
    "smoke-unsaved-state",
    "note",
    "Paddle's checkpoint of this job leaves out some state.",
    "A job that resumes on Paddle starts that state afresh. The torch engine keeps it in a side file, so its "
    "own resume is exact.",
)
ONE_BATCH_SIZE = Rule(
    "smoke-batch-size",
    "warning",
    "An async job's program is written for one batch size.",
    "The run gave it only whole batches. A launch trains only if each thread's samples fill whole ones. "
    "It is an error where an operator needs that size, and `--data` is not seen to fill whole batches.",
)
ASSUMPTION = Rule(
    "smoke-assumption",
    "note",
    "The run had to assume something that the inputs do not say.",
    "The verdict holds under that assumption. The message says how to do without it.",
)
MACHINE = Rule(
    "doctor-failed",
    "error",
    "A collective failed on known values, so smoke runs cannot be trusted on this machine.",
    "No descriptor takes part. Look at the loopback interface, the limits on processes and open files, and "
    "the installation of torch and of the GPU's driver.",
)


NEEDED_OP_SKIPPED = Rule(
    "smoke-needed-op-skipped",
    "error",
    "`skip_ops` removes an operator that the loss needs.",
    "A worker skips every operator whose type contains an entry of `skip_ops`. The next operator then reads "
    "a tensor that was never written, and the trainer aborts.",
)
