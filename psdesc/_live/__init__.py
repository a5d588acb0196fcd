"""The fleet job of this process: what Paddle is about to run, and putting other descriptors there."""
