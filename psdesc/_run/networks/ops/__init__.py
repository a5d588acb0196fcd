"""Paddle's forward operators in torch. Importing a module registers its kernels."""

from psdesc._run.networks.node import KERNELS
from psdesc._run.networks.ops import (  # noqa: F401
    arithmetic,
    control_flow,
    creation,
    layers,
    sequences,
    shapes,
    tables,
)

__all__ = ["KERNELS"]
