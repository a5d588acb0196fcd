"""Checks of descriptors that need no training."""
