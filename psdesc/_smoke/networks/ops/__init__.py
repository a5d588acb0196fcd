"""Paddle's forward operators in torch. Importing a module registers its kernels."""

from psdesc._smoke.networks.node import KERNELS
from psdesc._smoke.networks.ops import (  # noqa: F401
    activations,
    arithmetic,
    click_statistics,
    control_flow,
    creation,
    indexing,
    layers,
    lookups,
    losses,
    recurrent,
    reductions,
    sequences,
    shapes,
)

__all__ = ["KERNELS"]
