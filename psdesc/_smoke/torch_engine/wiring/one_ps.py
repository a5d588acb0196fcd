"""In the one-PS dialect the program's own ops push and look up; the TrainerDesc skips ops and pulls."""

from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._descriptors.document import Node
from psdesc._descriptors.job import Descriptors
from psdesc._program.model import Model, Program
from psdesc._program.one_ps_layout import TableGroup, one_ps_tables, remote_lookups
from psdesc._smoke.torch_engine.wiring import base
from psdesc._smoke.torch_engine.wiring.base import DenseUse, SparseUse, Wiring


def one_ps_wiring(descriptors: Descriptors, model: Model, index: int) -> Wiring:
    program, mode = model.programs[index], descriptors.mode
    groups = one_ps_tables(
        model, "heter" if descriptors.cluster.heter_trainers and mode != "gpubox" else mode
    )
    looked_up = {lookup.table for lookup in remote_lookups(program)}
    sparse = {
        group.name: _sparse_use(descriptors, program, group)
        for group in groups
        if group.kind == "sparse" and group.name in looked_up
    }
    homes = [
        DenseUse(group.id, tuple(var.name for var in group.parameters))
        for group in groups
        if group.kind != "sparse" and group.program == index
    ]
    if mode == "gpubox":
        homes = [DenseUse(None, tuple(name for name in program.trained if name not in sparse))]
    homes = [home for home in homes if home.names]
    wiring = Wiring(homes=homes, sparse=sparse, pushes=homes, barrier=len(groups))
    if descriptors.cluster.heter_trainers:
        wiring.assumptions.append("The heter stages ran on their devices inside the trainers' processes.")
    trainer = base.trainer_of(descriptors, index)
    if trainer is None or mode != "async":
        wiring.pulls = homes
    if trainer is None:
        return wiring
    _apply_skip_ops(wiring, base.skip_ops_of(trainer), descriptors, program)
    base.withhold_if_idle(wiring, trainer, model, index)
    if mode == "async":
        reports = (
            trainer.message.device_worker_name != base.HOGWILD and trainer.message.downpour_param.push_dense
        )
        base.wire_pulls(wiring, trainer, model, reports_pushes=reports)
    elif trainer.message.class_name == base.DISTRIBUTED:
        base.program_config(trainer)
    return wiring


def _sparse_use(descriptors: Descriptors, program: Program, group: TableGroup) -> SparseUse:
    lookups = program.lookups_by_table[group.name]
    slots = {lookup.output: float(lookup.op.attrs.get("slot") or 0) for lookup in lookups}
    use = SparseUse(table_id=group.id, slots=slots)
    if descriptors.mode == "geo":
        # `local_sparse` leaves some tables of a geo job on the servers.
        kinds = {table.id: table.kind for table in descriptors.client_tables if table.accessor}
        mixed = descriptors.manifest or any(table.kind == "geo" for table in descriptors.client_tables)
        use.local = not (mixed and kinds.get(group.id) == "sparse")
    kind, *counts = str(lookups[0].op.attrs.get("entry") or "").split(":")
    if (
        kind == "show_click_entry"
        and len(counts) == COUNTER_COLUMNS
        and program.variables.keys() >= {*counts}
    ):
        use.show, use.click = counts
    # One `cvm` operator decides for all the program's tables.
    if base.has_cvm(program) and not use.local:
        use.counters, use.counts_by_gradient = COUNTER_COLUMNS, True
    elif descriptors.mode == "gpubox":
        counted = any(t.id == group.id and t.accessor and t.accessor.counters for t in descriptors.tables)
        use.counters, use.hides_counters = COUNTER_COLUMNS * counted, True
    return use


def _apply_skip_ops(wiring: Wiring, block: Node, descriptors: Descriptors, program: Program) -> None:
    """Against the program as Paddle rewrites it for the mode."""
    wiring.skip_ops, mode = list(block.message.skip_ops), descriptors.mode
    optimizer = next((op.type for op in program.optimizer_ops.values()), None)
    if optimizer is None and descriptors.manifest and descriptors.manifest.optimizer:
        optimizer = descriptors.manifest.optimizer.kind
    not_updated = base.skipping(block, optimizer or "sgd")
    not_sent = base.skipping(block, "send")
    cause = {"geo": not_sent or not_updated, "gpubox": not_updated}.get(mode, not_sent)
    if cause:
        wiring.pushes, wiring.withheld = [], cause
    if mode == "sync" and base.skipping(block, "recv"):
        wiring.pulls = []
    for name, use in wiring.sparse.items():
        pull, push = "distributed_lookup_table", "distributed_push_sparse"
        if use.local:
            pull = program.lookups_by_table[name][0].op.type
            push = f"{pull}_grad"
        elif mode == "gpubox":
            pull, push = "pull_gpups_sparse", "push_gpups_sparse"
        base.require_op(block, pull)
        use.withheld = base.skipping(block, push) or (cause if use.local else None)
