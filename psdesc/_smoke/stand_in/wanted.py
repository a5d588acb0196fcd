"""What descriptors tell about each program that they were written for."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from psdesc._catalog.ops import DATA_NORM_SUFFIXES
from psdesc._catalog.pslib_defaults import LABEL
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.tables import Table
from psdesc._schema.messages import Message, new_message

_UNKNOWN_WIDTH = 8
_UNKNOWN_ROWS = 100_000


class Slot(NamedTuple):
    ids: str
    output: str
    trained: bool = True


class Sparse(NamedTuple):
    id: int
    name: str
    rows: int | None
    """None for a table that takes any 64-bit id."""
    width: int
    counters: bool
    """Whether the program sees show and click in the first two columns."""
    adaptive: bool
    """Whether each weight moves by about the learning rate whatever its gradient, as under Adam."""
    slots: list[Slot]


class Dense(NamedTuple):
    sizes: dict[str, int]
    adaptive: bool = False
    statistics: bool = False
    """Whether these are the running sums of `data_norm` layers."""
    tag: int | None = None
    """The `cond_tag` under which a multi-task branch's table is trained."""


class Wanted(NamedTuple):
    sparse: list[Sparse]
    dense: list[Dense]
    one_ps: bool
    label: str = LABEL
    pulls_by_op: bool = False
    """The worker leaves the tables to the program's own `pull_sparse` ops."""


def wanted_by(descriptors: Descriptors) -> list[Wanted]:
    tables = {table.id: table for table in reversed(descriptors.client_tables or descriptors.tables)}
    by_id = dict(sorted(tables.items()))
    trainers = [document.message for document in descriptors.trainer_descs]
    return (_one_ps if descriptors.dialect == "one_ps" else _pslib)(descriptors, by_id, trainers)


def _one_ps(descriptors: Descriptors, tables: dict[int, Table], trainers: list[Message]) -> list[Wanted]:
    sparse: dict[str, Sparse] = {}
    groups: list[list[Dense]] = [[]]
    named = {
        table.table_id: table.dense_value_name for t in trainers for table in t.pull_dense_param.dense_table
    }
    for table in tables.values():
        # A misspelt class still holds a place in the numbering.
        kind = table.kind or ("dense" if table.name == "MergedDense" else "sparse")
        if kind in ("sparse", "geo"):
            name = table.name if table.name and table.name not in sparse else f"table_{table.id}"
            slots = [Slot(str(1001 + table.id), f"{name}.rows")]
            counters = bool(table.accessor and table.accessor.counters)
            rows = (table.fea_dim or _UNKNOWN_ROWS) if kind == "geo" else None
            sparse[name] = Sparse(table.id, name, rows, _pull_width(table), counters, _adaptive(table), slots)
        elif kind == "dense":
            dense = _dense(table.id, table, named.get(table.id, ()), Counter())
            if groups[-1] and not dense.statistics and descriptors.mode != "heter":
                groups.append([])
            groups[-1].append(dense)
    if descriptors.mode == "gpubox" and not groups[0]:
        groups[0].append(Dense({"dense.w_0": _UNKNOWN_WIDTH}))
    groups += [[] for _ in trainers[len(groups) :]]
    return [Wanted(list(sparse.values()), dense, one_ps=True) for dense in groups]


def _pslib(descriptors: Descriptors, tables: dict[int, Table], trainers: list[Message]) -> list[Wanted]:
    listed = list(descriptors.fleet.message.trainer_param) if descriptors.fleet else []
    trainers = trainers or [_trainer_from(parameter) for parameter in listed] or [new_message("trainer")]
    names = descriptors.manifest.table_names if descriptors.manifest else ()
    programs = []
    for trainer in trainers:
        worker = trainer.downpour_param
        by_op = trainer.device_worker_name == "HogwildWorker"
        sparse = []
        for use in worker.sparse_table:
            table, trained = tables.get(use.table_id), len(use.sparse_grad_name)
            pairs = enumerate(zip(use.sparse_key_name, use.sparse_value_name, strict=False))
            slots = [Slot(ids, output, index < trained or by_op) for index, (ids, output) in pairs]
            has_counters = bool(table and table.accessor and table.accessor.counters)
            counters = has_counters and trainer.use_cvm and not trainer.no_cvm and not by_op
            width = _pull_width(table) if table else _UNKNOWN_WIDTH
            if use.emb_dim > 0:
                width = use.emb_dim
            elif has_counters and not (counters or by_op):
                width -= 2
            name = names[use.table_id] if use.table_id < len(names) else f"table_{use.table_id}"
            sparse.append(Sparse(use.table_id, name, None, width, counters, _adaptive(table), slots))
        uses = sorted(
            worker.dense_table or trainer.pull_dense_param.dense_table, key=lambda use: use.table_id
        )
        mentions = Counter(name for use in uses for name in use.dense_value_name)
        tags = {
            e.value: e.key for config in worker.program_config for e in config.partial_pushdense_condtable_map
        }
        dense = [
            _dense(use.table_id, tables.get(use.table_id), use.dense_value_name, mentions)._replace(
                tag=tags.get(use.table_id)
            )
            for use in uses
        ]
        label = next((use.label_var_name for use in worker.sparse_table if use.label_var_name), LABEL)
        programs.append(Wanted(sparse, dense, one_ps=False, label=label, pulls_by_op=by_op))
    return programs


def _trainer_from(parameter: Message) -> Message:
    """The tables of a `trainer_param`, as a TrainerDesc would list them."""
    trainer = new_message("trainer")
    for use in parameter.sparse_table:
        trainer.downpour_param.sparse_table.add(
            table_id=max(0, use.table_id),
            sparse_key_name=use.slot_key,
            sparse_value_name=use.slot_value,
            sparse_grad_name=use.slot_gradient,
        )
    for use in parameter.dense_table:
        trainer.downpour_param.dense_table.add(
            table_id=max(0, use.table_id), dense_value_name=use.dense_variable_name
        )
    return trainer


def _pull_width(table: Table) -> int:
    if table.accessor:
        return max(1, table.accessor.pull_width(table.embedx_dim))
    return max(1, table.embedx_dim + (table.kind != "geo"))


def _adaptive(table: Table | None) -> bool:
    rules = (table.sparse_rules or [table.dense_rule]) if table else []
    return any("adam" in rule.name.lower() for rule in rules)


def _dense(table_id: int, table: Table | None, names: Sequence[str], mentions: Counter[str]) -> Dense:
    """The table's values, shared out over its variables. One that several tables hold gets a single value."""
    size = table.fea_dim if table else len(DATA_NORM_SUFFIXES) * len(names)
    if not names and table and table.dense_rule.name == "summary":
        names = [f"data_norm_{table_id}{suffix}" for suffix in DATA_NORM_SUFFIXES]
    names = list(dict.fromkeys(names)) or [f"dense_{table_id}.w_0"] * bool(size)
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in names))
    if names and set(names) == {layer + suffix for layer in layers for suffix in DATA_NORM_SUFFIXES}:
        widths = _shares(size // len(DATA_NORM_SUFFIXES), layers)
        return Dense({name: widths[name.rpartition(".")[0]] for name in names}, statistics=True)
    own = [name for name in names if mentions[name] < 2]
    shares = _shares(max(0, size - len(names) + len(own)), own)
    return Dense({name: shares.get(name, 1) for name in names}, adaptive=_adaptive(table))


def _shares(total: int, names: Sequence[str]) -> dict[str, int]:
    return {name: (total + index) // len(names) for index, name in enumerate(names)}
