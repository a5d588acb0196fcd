"""What a trainer pulls and pushes for one program, as its TrainerDesc has it."""

from psdesc._descriptors.job import Descriptors
from psdesc._program.model import Model
from psdesc._smoke.torch_engine.wiring.base import Wiring
from psdesc._smoke.torch_engine.wiring.one_ps import one_ps_wiring
from psdesc._smoke.torch_engine.wiring.pslib import pslib_wiring


def wiring_of(descriptors: Descriptors, model: Model, index: int) -> Wiring:
    """For program `index`. Raises `RoleError` where Paddle's trainer would not start."""
    wiring = (one_ps_wiring if descriptors.dialect == "one_ps" else pslib_wiring)(descriptors, model, index)
    wiring.assumptions += [
        f"The rows of `{name}` start with show and click, and no `cvm` operator tames them, so they were "
        "read as zeros. On a real cluster they grow without bound."
        for name, use in wiring.sparse.items()
        if use.hides_counters and use.counters
    ]
    return wiring
