"""A bare model with given tables, for judging a strategy whose program is not at hand."""

from collections.abc import Mapping

from psdesc._program.graph import Block, Op, Variable
from psdesc._program.model import Model, Program

SKETCH_FILE = "(no program)"


def sketch_model(widths: Mapping[str, int]) -> Model:
    """One numbered slot for each sparse table, one dense weight, and a loss that reads them all."""
    variables = [Variable("dense", (1000, 1000), persistable=True, is_parameter=True), Variable("loss", (1,))]
    attrs = {"is_distributed": True, "is_sparse": True, "remote_prefetch": True}
    ops = []
    for number, (name, width) in enumerate(widths.items(), 1):
        variables += [
            Variable(str(number), (-1, 1), "int64", is_feed=True, stop_gradient=True),
            Variable(name, (1000, width), persistable=True, is_parameter=True),
            Variable(f"rows_{number}", (-1, width)),
        ]
        ops.append(
            Op("lookup_table", {"Ids": (str(number),), "W": (name,)}, {"Out": (f"rows_{number}",)}, attrs)
        )
    ops.append(
        Op("sum", {"X": ("dense", *(name for op in ops for name in op.output_names))}, {"Out": ("loss",)}, {})
    )
    block = Block({variable.name: variable for variable in variables}, ops)
    return Model(programs=(Program(file=SKETCH_FILE, blocks=[block], startup=None, losses=("loss",)),))
