"""Batches for a smoke run. Pure Python, since the Paddle engine has no torch."""

from psdesc._smoke.data.files import file_data
from psdesc._smoke.data.sizes import batch_size
from psdesc._smoke.data.synthetic import synthetic_data

__all__ = ["batch_size", "file_data", "synthetic_data"]
