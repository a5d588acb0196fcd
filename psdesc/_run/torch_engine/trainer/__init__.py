"""A trainer process: its copies of the parameters, its training step, and what it finds out."""
