"""The default engine: servers and trainers on `torch.distributed`. Only `run` loads without torch."""
