"""Samples for a smoke run. Pure Python, since the Paddle engine has no torch."""
