"""What every layer shares: findings, errors, limits and file handling."""
