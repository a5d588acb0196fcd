"""What every package shares: findings, errors and files, the protos, and the catalog of facts on Paddle."""

__version__ = "0.2.0"
