"""A module's program, as a Paddle user would have written it for one dialect and mode."""

from dataclasses import replace

from psdesc._catalog.tables import Dialect, Mode
from psdesc._program.model import Model


def fitted(model: Model, dialect: Dialect, mode: Mode | None) -> Model:
    """A Paddle program is returned as it is: it is what its trainers will run."""
    if model.programs[0].module is None:
        return model
    if dialect == "pslib" or mode == "gpubox":
        from psdesc._program.torch_module.numbering import with_numbered_slots

        return with_numbered_slots(model, label=dialect == "pslib")
    return _with_local_tables(model) if mode == "geo" else model


def _with_local_tables(model: Model) -> Model:
    """Geo trainers hold every row, so the twin is `paddle.nn.Embedding(sparse=True)`."""
    (program,) = model.programs
    lookups = {lookup.op for lookup in program.lookups}
    ops = [
        replace(op, attrs={**op.attrs, "is_distributed": False}) if op in lookups else op
        for op in program.blocks[0].ops
    ]
    return model._replace(programs=(replace(program, blocks=[program.blocks[0]._replace(ops=ops)]),))
