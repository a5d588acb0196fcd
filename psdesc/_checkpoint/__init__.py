"""Paddle's saved tables, read and written as streams. Nothing here needs torch."""

from typing import Literal

Layout = Literal["persistables", "inference"]
"""As `save_persistables` writes a checkpoint, or as `save_inference_model` does."""
