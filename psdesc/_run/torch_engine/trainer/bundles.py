"""Bundles: sparse tables that differ in nothing but their names, and so are pulled and pushed as one.

A job with a thousand tables has few kinds of them. Each key carries its table's id, so no row is shared.
What is wrong with one table of a bundle is wrong with its first, which errors name.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import astuple, replace

from psdesc._job.descriptors.tables import Table
from psdesc._job.sparse import SparseUse
from psdesc._model.model import Program
from psdesc._run.job import SmokeJob

Bundle = Mapping[str, int]
"""The table id of each parameter."""


def bundles_of(job: SmokeJob, uses: Mapping[str, SparseUse]) -> dict[str, Bundle]:
    """Of one program's tables, each by its first parameter. All programs that use a table agree."""
    programs = enumerate(job.model.programs)
    trainers = [(program, trainer.sparse) for i, program in programs if (trainer := job.trainer_of(i))]
    pairs = {(name, use.table_id) for _, sparse in trainers for name, use in sparse.items()}
    mentions = Counter(part for pair in pairs for part in pair)
    files = [
        {table.id: table for table in tables} for tables in (job.descriptors.server_tables, job.client_tables)
    ]
    # Lamb scales a step by the norm of its whole table.
    apart = job.optimizer is not None and job.optimizer.kind == "lamb"
    alike: dict[Hashable, dict[str, int]] = {}
    for name, use in uses.items():
        kind: Hashable = name
        if not apart and mentions[name] == mentions[use.table_id] == 1:
            described = tuple(_settings(tables.get(use.table_id)) for tables in files)
            kind = (
                described,
                *(name in sparse and _use(each, name, sparse[name]) for each, sparse in trainers),
            )
        alike.setdefault(kind, {})[name] = use.table_id
    return {next(iter(bundle)): bundle for bundle in alike.values()}


def is_trained(program: Program, table: str) -> bool:
    outputs = [lookup.output for lookup in program.lookups_by_table[table]]
    reached = any(not program.reached_by(loss).isdisjoint(outputs) for loss in program.losses)
    return reached and not program.variables[table].stop_gradient


def _settings(table: Table | None) -> bytes | None:
    """All but its name, its height and its initializer: neither a server nor a client acts on those."""
    if table is None:
        return None
    message = type(table.node.message)()
    message.CopyFrom(table.node.message)
    message.ClearField("table_id")
    message.accessor.ClearField("fea_dim")
    for field in ("table_name", "table_num", "initializers") if table.dialect == "one_ps" else ():
        message.common.ClearField(field)
    return bytes(message.SerializePartialToString(deterministic=True))


def _use(program: Program, name: str, use: SparseUse) -> Hashable:
    layout = astuple(replace(use, table_id=0, table=None, group=None, entry=None, slots=()))
    op = program.optimizer_ops.get(name)
    constants = op and repr(sorted(item for item in op.attrs.items() if not item[0].startswith("op_")))
    rate = op and op.input("LearningRate")
    return layout, program.variables[name].shape[-1], is_trained(program, name), constants, rate
