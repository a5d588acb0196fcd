"""Does every trained part move, and downhill? A known gradient tells it for each value."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

import torch
from torch import Tensor

from psdesc._core.catalog.ops import DATA_NORM_SUFFIXES
from psdesc._job.descriptors.tables import Table
from psdesc._job.trainer import DenseUse
from psdesc._run.networks.start_values import keyed_uniform
from psdesc._run.observations import CLICKED, ONLY_SHOWN, Movement, Part, judge_pinning, pinning_bounds
from psdesc._run.torch_engine.keys import keys_of
from psdesc._run.torch_engine.trainer.program import PreparedProgram
from psdesc._run.torch_engine.trainer.worker import Records, Update, Worker

_PROBE_KEYS = 32
_PROBE_WEIGHT, _PROBE_PUSHES = 0.1875, 8
"""A step that momentum has not made large enough to change such a float32 by then counts as none."""


def probe_start(prepared: PreparedProgram, start: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """All weights alike, so that what rounding swallows depends on the rule alone."""
    weights = (name for name in prepared.trained if name in start and not name.endswith(DATA_NORM_SUFFIXES))
    return {**start, **{name: torch.full_like(start[name], _PROBE_WEIGHT) for name in weights}}


def probe(worker: Worker, prepared: PreparedProgram) -> list[Movement]:
    """Send a known gradient the way that training does, through a fresh worker: it has no momentum yet."""
    worker.begin_pass(prepared)
    trainer, generator = prepared.trainer, torch.Generator().manual_seed(0)
    gradients, directions = {}, {}
    for name in (name for name in prepared.trained if name in worker.values):
        value = worker.values[name].detach()
        signs = (torch.randint(2, value.shape, generator=generator) * 2 - 1).to(value.device)
        summed = worker.dense.sums_statistics and name.endswith(DATA_NORM_SUFFIXES)
        gradients[name] = value.abs().clamp(min=1) * (prepared.batch_size if summed else signs)
        directions[name] = (gradients[name] if summed else -gradients[name]).sign().flatten().cpu()
    known = _known_records(worker, prepared)
    records, ids = _bundled(prepared, known), {name: own for name, (own, _) in known.items()}
    _make_popular(worker, prepared, records)
    dense_before, rows_before = worker.dense.held(trainer.dense), worker.read_rows(prepared, ids, "held")
    for push in range(_PROBE_PUSHES):
        worker.apply(prepared, Update(gradients, {} if push else records))
    dense_after, rows_after = worker.dense.held(trainer.dense), worker.read_rows(prepared, ids, "held")
    movements = list(_in_no_table(worker, prepared))
    for use, before, after in zip(trainer.dense, dense_before, dense_after, strict=True):
        movements += _dense_slices(worker, prepared, use, after - before, directions)
    # For judging only: training knows nothing of the server's descriptor.
    served = {table.id: table for table in trainer.job.descriptors.server_tables}
    for name, (_, pushed) in known.items():
        table = served.get(trainer.sparse[name].table_id)
        movements += _sparse_parts(worker, prepared, name, table, rows_before[name], rows_after[name], pushed)
    return movements


def _sparse_parts(
    worker: Worker,
    prepared: PreparedProgram,
    name: str,
    served: Table | None,
    before: Tensor,
    after: Tensor,
    pushed: Tensor,
) -> Iterator[Movement]:
    use = prepared.trainer.sparse[name]
    for part, columns in worker.tables[prepared.bundle_of[name]].parts(use).items():
        moved, gradient = (after - before)[:, columns], pushed[:, -after.shape[1] :][:, columns]
        movement = Movement(
            label=_label(name, part),
            table_id=use.table_id,
            part=part,
            values=gradient.numel(),
            evidence="training" if use.withheld else "probe",
            # A bound may hold some rows, but not a whole column.
            still=int((moved == 0).all(0).sum()) * len(moved),
            uphill=int((moved * gradient > 0).sum()),
            cause=use.withheld,
        )
        bounds = pinning_bounds(served, part)
        pinned = sum(int((after[:, columns] == bound).sum()) for bound in bounds)
        yield judge_pinning(movement, pinned)


def _known_records(worker: Worker, prepared: PreparedProgram) -> dict[str, tuple[Tensor, Tensor]]:
    """By parameter, some ids and their records."""
    records, ids = {}, torch.arange(1, _PROBE_KEYS + 1)
    shown_once = torch.tensor([[0.0, 1.0, 0.0]]).expand(len(ids), -1)
    for first in set(prepared.trained_tables).intersection(prepared.bundles):
        use = prepared.trainer.sparse[first]
        own = ids - int(use.local)
        signs = keyed_uniform(own, worker.tables[first].width - use.counters, seed=-1).sign()
        known = torch.cat([shown_once, signs], dim=1)
        for name in prepared.bundles[first]:
            count = max(1, prepared.program.variables[name].shape[0]) if use.local else len(ids)
            records[name] = own[:count], known[:count]
    return {name: records[name] for name in prepared.trained_tables}


def _bundled(prepared: PreparedProgram, known: Mapping[str, tuple[Tensor, Tensor]]) -> Records:
    return {
        first: (
            keys_of({i: known[n][0] for n, i in bundle.items()}),
            torch.cat([known[n][1] for n in bundle]),
        )
        for first, bundle in prepared.bundles.items()
        if first in known
    }


def _make_popular(worker: Worker, prepared: PreparedProgram, records: Records) -> None:
    """A row's first push creates it, and its embedx only if the id has been seen enough."""
    for name, (keys, known) in records.items():
        use = prepared.trainer.sparse[name]
        if not use.local and not use.withheld:
            popular = torch.zeros_like(known)
            popular[:, 1], popular[:, 2] = CLICKED if use.counts_by_gradient or use.click else ONLY_SHOWN
            worker.tables[name].held(use, keys)  # training pulls first, and would fail there first
            worker.client.flush()
            worker.tables[name].push(use, keys, popular)
    worker.client.flush()


def _label(name: str, part: Part) -> str:
    return f"the {'embed_w' if part == 'embed' else part} of `{name}`"


def _in_no_table(worker: Worker, prepared: PreparedProgram) -> Iterator[Movement]:
    held = {name for use in prepared.trainer.dense for name in use.names}
    for name in prepared.trained:
        if name in worker.values and name not in held and (size := worker.values[name].numel()):
            cause = "no dense table that this program pushes holds it"
            yield Movement(
                label=f"`{name}`", table_id=None, part="dense", values=size, still=size, cause=cause
            )


def _spans(worker: Worker, use: DenseUse) -> Iterator[tuple[str, int, int]]:
    sizes = worker.dense.sizes(use)
    for name, size, end in zip(use.names, sizes, accumulate(sizes), strict=True):
        yield name, end - size, end


def _misrouting(prepared: PreparedProgram, use: DenseUse) -> str | None:
    pushed = [push.names for push in prepared.trainer.pushes if push.table_id == use.table_id]
    if not pushed:
        return prepared.trainer.withheld or "the TrainerDesc does not push this table"
    return None if pushed[0] == use.names else "`dense_grad_name` does not pair up with the variables"


def _dense_slices(
    worker: Worker, prepared: PreparedProgram, use: DenseUse, moved: Tensor, directions: Mapping[str, Tensor]
) -> Iterator[Movement]:
    client, cause = worker.client, _misrouting(prepared, use)
    served = use.table_id is not None
    block = len(moved) if use.table_id is None else client.block(client.table(use.table_id), len(moved))
    for name, start, end in _spans(worker, use):
        for server in range(start // block, (end - 1) // block + 1) if name in directions else ():
            first, last = max(start, server * block), min(end, (server + 1) * block)
            along = moved[first:last] * directions[name][first - start : last - start]
            yield Movement(
                label=f"`{name}` on server {server}" if served else f"`{name}`",
                table_id=use.table_id,
                part="dense",
                values=last - first,
                evidence="training" if cause else "probe",
                still=int((along == 0).sum()),
                uphill=int((along < 0).sum()),
                cause=cause,
            )


def in_training(
    worker: Worker,
    prepared: PreparedProgram,
    before: list[Tensor],
    after: list[Tensor],
    ids: Mapping[str, Tensor],
) -> tuple[list[Movement], list[Movement]]:
    """The tables that stood still in spite of a gradient, and the parts that the pass never reached."""
    gathered = worker.client.all_gather(sorted(worker.with_gradient))
    with_gradient = {(name, part) for parts in gathered for name, part in parts}
    stuck: list[Movement] = []
    unreached: list[Movement] = []

    def resting(name: str, label: str, table_id: int | None, part: Part, size: int, cause: str) -> Movement:
        cause = cause if (name, part) in with_gradient else "its gradient was zero in every batch"
        return Movement(label=label, table_id=table_id, part=part, values=size, still=size, cause=cause)

    too_small = "its steps are too small to change a float32"
    for dense, old, new in zip(prepared.trainer.dense, before, after, strict=True):
        frozen = old.equal(new) and any((name, "dense") in with_gradient for name in dense.names)
        for name, start, end in _spans(worker, dense):
            # A running sum rests where its decay equals what a batch adds.
            weight = name in prepared.trained and not name.endswith(DATA_NORM_SUFFIXES)
            if weight and start < end and old[start:end].equal(new[start:end]):
                entry = resting(name, f"`{name}`", dense.table_id, "dense", end - start, too_small)
                (stuck if frozen and not prepared.trainer.tags else unreached).append(entry)
    trained = {name: ids[name] for name in prepared.trained_tables}
    start_rows, rows = worker.read_rows(prepared, trained, "start"), worker.read_rows(prepared, trained)
    for name in trained:
        use = prepared.trainer.sparse[name]
        for part, columns in worker.tables[prepared.bundle_of[name]].parts(use).items():
            old, new = start_rows[name][:, columns], rows[name][:, columns]
            if old.equal(new):
                cause = too_small
                if part == "embedx" and not new.any():
                    cause = "in so short a run no id reached `embedx_threshold`"
                unreached.append(resting(name, _label(name, part), use.table_id, part, new.numel(), cause))
    return stuck, unreached
