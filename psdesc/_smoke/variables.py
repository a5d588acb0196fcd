"""What every engine must know about a program's variables, without torch."""

import math
from collections.abc import Sequence

from psdesc._base.errors import cannot_run
from psdesc._program.graph import Variable, forward_ops
from psdesc._program.model import Program
from psdesc._smoke.network import FeedValues

DENSE_VALUES_LIMIT = 2**28
"""Every trainer holds these, with their gradients, and the servers hold their optimizer state."""

_LAYER_DEFAULTS = {
    ("batch_norm", "Scale"): 1.0,
    ("batch_norm", "Variance"): 1.0,
    ("layer_norm", "Scale"): 1.0,
    ("group_norm", "Scale"): 1.0,
    ("spectral_norm", "U"): 1.0,
    ("spectral_norm", "V"): 1.0,
    ("data_norm", "BatchSize"): 1e4,
    ("data_norm", "BatchSquareSum"): 1e4,
    ("data_norm", "scale_w"): 1.0,
    ("prelu", "Alpha"): 0.25,
}


def layer_defaults(program: Program) -> dict[str, float]:
    """Vectors that do not start at zero, for a program without its startup program."""
    return {
        name: value
        for op in forward_ops(program.blocks)
        for slot, names in op.inputs.items()
        if (value := _LAYER_DEFAULTS.get((op.type, slot)))
        for name in names
    }


def check_size(program: Program, variables: Sequence[Variable]) -> None:
    if (total := sum(var.size for var in variables)) > DENSE_VALUES_LIMIT:
        largest = max(variables, key=lambda var: var.size)
        raise cannot_run(
            f"Each trainer would hold {total:,} dense values, more than a smoke run's limit of "
            f"{DENSE_VALUES_LIMIT:,}. The largest is `{largest.name}`, of shape {list(largest.shape)}.",
            program.source(largest.name),
            fix="If it is an embedding, make it a sparse table, which takes memory only for the ids seen.",
        )


def row_width(var: Variable) -> int:
    return max(1, abs(math.prod(var.shape[1:])))


def feed_shape(var: Variable, given: FeedValues) -> list[int]:
    """Sizes that the program leaves open, other than the batch's, are taken to be equal."""
    count, inner = len(given.values), var.shape[1:]
    if not var.shape:
        shape = []
    elif -1 not in inner:
        shape = [count // row_width(var), *inner]
    else:
        samples = len(given.lengths)
        side = round((count / max(1, samples * row_width(var))) ** (1 / inner.count(-1)))
        shape = [samples, *(side if size < 0 else size for size in inner)]
    if math.prod(shape) != count:
        raise cannot_run(
            f"The feed `{var.name}` has the shape {list(var.shape)}, which {count} values for "
            f"{len(given.lengths)} samples do not fill."
        )
    return shape
