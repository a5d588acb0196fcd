"""What every package shares: findings, errors and files, the protos, and the catalog of facts on Paddle."""
