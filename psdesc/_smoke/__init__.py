"""A short distributed training run, driven by the descriptors."""
