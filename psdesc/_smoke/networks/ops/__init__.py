"""Paddle's forward operators in torch. Importing a module registers its kernels."""

from psdesc._smoke.networks.node import KERNELS
from psdesc._smoke.networks.ops import (  # noqa: F401
    arithmetic,
    control_flow,
    creation,
    layers,
    sequences,
    shapes,
    tables,
)

__all__ = ["KERNELS"]
