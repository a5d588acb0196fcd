"""What Paddle's classes and rules mean: widths, row layouts and shard arithmetic."""
