"""How one program uses a sparse table: which slots it looks up, and what a pulled and a pushed row hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from psdesc._core.catalog.accessors import (
    COUNTER_COLUMNS,
    Accessor,
    CounterMisfit,
    counter_misfit,
    dropped_counters,
)
from psdesc._core.catalog.ops import (
    GPUBOX_PULL,
    GPUBOX_PUSH,
    PULL_SPARSE_OPS,
    SERVED_PULL,
    SERVED_PUSH,
    show_click_names,
)
from psdesc._core.catalog.tables import Mode
from psdesc._core.schema.messages import Message
from psdesc._job.descriptors.document import Node
from psdesc._job.descriptors.tables import SPARSE_TABLES
from psdesc._job.layout import JobLayout
from psdesc._job.tables import JobTable
from psdesc._job.trainer_setup import TrainerSetup
from psdesc._model.model import Lookup, Program
from psdesc._model.tables import TableGroup, counting_lookup


class Slot(NamedTuple):
    ids: str
    output: str
    pushed: bool = True
    number: float = 0.0
    """What a push carries as its slot."""


@dataclass(kw_only=True)
class SparseUse:
    table_id: int
    table: JobTable | None = None
    group: TableGroup | None = None
    """None without a program, or for an entry that lists none of its lookups."""
    entry: Node | None = None
    """PSLib: where the TrainerDesc describes the table."""
    slots: Sequence[Slot] = ()
    program_index: int | None = None
    pull_op: str | None = None
    """None where the worker pulls."""
    local: bool = False
    """Geo: the trainer holds the rows and runs the optimizer."""
    dropped: int = 0
    """The leading columns of a pulled row that the program does not get."""
    counters: int = 0
    """The leading columns of the program's row that stand for show and click."""
    reads_counters: bool = False
    """An op of the program takes the first two columns for show and click."""
    counts_by_gradient: bool = False
    """The gradient of those columns is the show and click to push."""
    raw_counters: bool = False
    """They reach the network as they are, and grow without bound."""
    sends_slot: bool = True
    sends_counts: bool = True
    show: str | None = None
    """The variable with each sample's shows; without one, 1."""
    click: str | None = None
    skips_id_zero: bool = False
    scaled: bool = True
    """Gradients are multiplied by the batch size."""
    withheld: str | None = None
    """Why nothing is pushed."""

    @cached_property
    def pushed_slots(self) -> dict[str, float]:
        """By the output of each lookup whose gradient is pushed, its slot's number."""
        return {slot.output: slot.number for slot in self.slots if slot.pushed}

    def counter_misfit(self, accessor: Accessor) -> CounterMisfit | None:
        return counter_misfit(accessor, read=self.reads_counters, pushed=self.counts_by_gradient)


def served_ops(mode: Mode) -> tuple[str, str]:
    """One-PS: the ops that pull and push in place of a lookup and its gradient."""
    return (GPUBOX_PULL, GPUBOX_PUSH) if mode == "gpubox" else (SERVED_PULL, SERVED_PUSH)


def one_ps_uses(trainer: TrainerSetup) -> list[SparseUse]:
    """The program's own ops pull and push, and the TrainerDesc can only skip them."""
    job, program = trainer.job, trainer.program
    if program is None:
        tables = (table for table in job.client_tables if table.family == "sparse")
        return [SparseUse(table_id=t.id, table=t, local=job.meant_kind(t) == "geo") for t in tables]
    groups = trainer.sparse_groups
    served = {group.name for group in groups if not _is_local(job, group)}
    counting = counting_lookup(program, served)
    return [_one_ps_use(trainer, program, group, counting) for group in groups]


def _is_local(job: JobLayout, group: TableGroup) -> bool:
    table = job.by_id.get(group.id)
    return job.mode == "geo" and not (table and job.meant_kind(table) == "sparse")


def _one_ps_use(
    trainer: TrainerSetup, program: Program, group: TableGroup, counting: Lookup | None
) -> SparseUse:
    job, lookups = trainer.job, program.lookups_by_table[group.name]
    table, op = job.by_id.get(group.id), lookups[0].op
    local = _is_local(job, group)
    pull, push = (op.type, f"{op.type}_grad") if local else served_ops(job.mode)
    use = SparseUse(
        table_id=group.id,
        table=table,
        group=group,
        slots=[Slot(x.ids, x.output, number=float(x.op.attrs.get("slot") or 0)) for x in lookups],
        program_index=trainer.index,
        pull_op=pull,
        local=local,
        reads_counters=group.name in program.tables_with_counters,
        withheld=trainer.idle or trainer.skipping(push),
    )
    counted = show_click_names((op if local or not counting else counting.op).attrs.get("entry", ""))
    if len(counted) == COUNTER_COLUMNS and program.variables.keys() >= {*counted}:
        use.show, use.click = counted
    if local:
        use.withheld = use.withheld or trainer.withheld
    elif program.pushes_counters or (job.mode == "gpubox" and use.reads_counters):
        use.counters, use.counts_by_gradient = COUNTER_COLUMNS, True
    elif job.mode == "gpubox" and table and table.accessor:
        use.counters, use.raw_counters = table.accessor.counters, bool(table.accessor.counters)
    return use


def pslib_uses(trainer: TrainerSetup) -> list[SparseUse]:
    """Ids are the TrainerDesc's to choose, so its entries are told by the lookups that they list."""
    groups = trainer.sparse_groups
    by_output = {slot.output: group for group in groups for slot in group.slots}
    pairs: list[tuple[int, Node | None, TableGroup | None]] = [
        (i, entry, next((by_output[n] for n in entry.message.sparse_value_name if n in by_output), None))
        for i, entry in reversed(trainer.entries(SPARSE_TABLES).items())
    ]
    claimed = {group.id for _, _, group in pairs if group}
    pairs += [(group.id, None, group) for group in groups if group.id not in claimed]
    uses = []
    for table_id, entry, group in pairs:
        table = trainer.job.by_id.get(table_id)
        use = SparseUse(table_id=table_id, table=table, group=group, entry=entry, program_index=trainer.index)
        if group and trainer.program:
            use.reads_counters = group.name in trainer.program.tables_with_counters
        if group and trainer.program and group.slots[0].op.type in PULL_SPARSE_OPS:
            _pulled_by_op(use, trainer, trainer.program, trainer.program.lookups_by_table[group.name])
        elif entry:
            _pulled_by_worker(use, trainer, entry.message)
        use.withheld = trainer.idle or use.withheld
        uses.append(use)
    return uses


def _pulled_by_worker(use: SparseUse, trainer: TrainerSetup, entry: Message) -> None:
    desc, pushed = trainer.desc, len(entry.sparse_grad_name)
    use.slots = [
        Slot(ids, output, index < pushed, (slot_number(ids) or 0.0) if desc.dump_slot else 0.0)
        for index, (ids, output) in enumerate(
            zip(entry.sparse_key_name, entry.sparse_value_name, strict=False)
        )
    ]
    use.sends_slot, use.sends_counts = desc.dump_slot, not desc.no_cvm
    use.skips_id_zero, use.scaled = True, desc.scale_sparse_gradient_with_batch_size
    use.dropped = dropped_counters(use_cvm=desc.use_cvm, no_cvm=desc.no_cvm)
    if use.dropped:
        use.click = entry.label_var_name
    elif not desc.no_cvm:
        use.counters, use.counts_by_gradient = COUNTER_COLUMNS, True
    if not desc.downpour_param.push_sparse:
        use.withheld = "`push_sparse` is false"
    elif use.table_id not in trainer.config.message.push_sparse_table_id:
        use.withheld = "`push_sparse_table_id` does not list it"
    elif not pushed:
        use.withheld = "it has no `sparse_grad_name`"


def _pulled_by_op(use: SparseUse, trainer: TrainerSetup, program: Program, lookups: list[Lookup]) -> None:
    """A `pull_sparse` op hands over whole rows, and its `push_sparse` op lays them out for the accessor."""
    op, accessor = lookups[0].op, use.table.accessor if use.table else None
    use.slots = [Slot(x.ids, x.output, number=slot_number(x.ids) or 0.0) for x in lookups]
    use.pull_op, use.withheld = op.type, trainer.skipping(PULL_SPARSE_OPS.get(op.type, op.type))
    use.click, use.scaled = op.attrs.get("CtrLabelName") or None, op.attrs.get("ScaleSparseGrad", True)
    use.counters = accessor.counters if accessor else 0
    use.raw_counters = bool(use.counters) and not program.pushes_counters
    use.counts_by_gradient = bool(use.counters) and not use.click
    use.sends_slot = bool(accessor and accessor.pushes_slot)
    use.sends_counts = bool(accessor and accessor.has_embed_w)


def slot_number(name: str) -> float | None:
    """A worker reads the number that a slot's name starts with."""
    found = re.match(r"\s*[-+]?[0-9]+", name)
    return float(found[0]) if found else None
