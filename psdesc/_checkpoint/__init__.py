"""Paddle's saved tables, read and written as streams. Nothing here needs torch."""
