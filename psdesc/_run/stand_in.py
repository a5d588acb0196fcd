"""A model for descriptors that come without one: a logistic regression in which every value has a say."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._core.catalog.initializers import CONSTANT
from psdesc._core.catalog.ops import CVM, DATA_NORM_SUFFIXES, OPTIMIZE, gradient_name
from psdesc._core.catalog.pslib_defaults import LABEL
from psdesc._core.catalog.workers import TAG_VARIABLE
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.tables import PULLED_TABLES, PUSHED_TABLES, Table
from psdesc._job.job import Job
from psdesc._job.sparse import Slot, SparseUse
from psdesc._job.trainer import Trainer
from psdesc._model.builder import ProgramBuilder
from psdesc._model.graph import Variable
from psdesc._model.model import Model, Program
from psdesc._model.tables import TableGroup

FILE = "<stand-in model>"
FEATURES = 8
_SPREAD = 0.01
_UNKNOWN_WIDTH, _UNKNOWN_ROWS = 8, 100_000
_COLUMN = (-1, 1)
_INT64, _FLOAT32 = 3, 5


def stand_in_model(descriptors: Descriptors) -> Model:
    """It has the tables' ids, widths and sizes, and whatever names the descriptors give."""
    job = Job(descriptors)
    if job.pslib:
        parts = [(trainer, _pslib_dense(trainer)) for trainer in job.trainers]
    else:
        parts = [(job.trainers[0], groups) for groups in _one_ps_dense(job)]
    programs = tuple(_Regression(trainer, dense).program() for trainer, dense in parts)
    slots = dict.fromkeys(var.name for program in programs for var in program.feeds)
    return Model(programs=programs, slots=tuple(slots))


def _one_ps_dense(job: Job) -> list[list[TableGroup]]:
    """By program. Paddle starts a new table of weights for each, or in a heter job for each weight."""
    programs: list[list[TableGroup]] = [[]]
    tables = {table.id: table for table in reversed(job.client_tables) if table.family == "dense"}
    for table_id, table in sorted(tables.items()):
        group = _dense_group(table_id, table, table.members, Counter())
        if programs[-1] and group.kind == "dense" and job.mode != "heter":
            programs.append([])
        programs[-1].append(group)
    if job.mode == "gpubox" and not programs[0]:
        programs[0].append(TableGroup(-1, "dense", (Variable("dense.w_0", (_UNKNOWN_WIDTH,)),), 0))
    return programs + [[] for _ in job.trainers[len(programs) :]]


def _pslib_dense(trainer: Trainer) -> list[TableGroup]:
    entries = trainer.entries(PUSHED_TABLES) or trainer.entries(PULLED_TABLES)
    names = {table_id: entry.message.dense_value_name for table_id, entry in sorted(entries.items())}
    mentions = Counter(name for each in names.values() for name in each)
    tags = {table_id: tag for tag, table_id in trainer.tags.items()}
    return [
        _dense_group(i, trainer.job.by_id.get(i), names[i], mentions)._replace(tag=tags.get(i)) for i in names
    ]


def _dense_group(
    table_id: int, table: Table | None, names: Sequence[str], mentions: Counter[str]
) -> TableGroup:
    """The table's values, shared out over its variables. One that several tables hold gets a single value."""
    size = table.fea_dim if table else len(DATA_NORM_SUFFIXES) * len(names)
    if not names and table and table.dense_rule.kind and table.dense_rule.kind.sums_statistics:
        names = [f"data_norm_{table_id}{suffix}" for suffix in DATA_NORM_SUFFIXES]
    if not names and size:
        names = [f"dense_{table_id}.w_0"]
    names = list(dict.fromkeys(names))
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in names))
    if names and set(names) == {layer + suffix for layer in layers for suffix in DATA_NORM_SUFFIXES}:
        widths = _shares(size // len(DATA_NORM_SUFFIXES), layers)
        return TableGroup(
            table_id, "data_norm", tuple(Variable(n, (widths[n.rpartition(".")[0]],)) for n in names), 0
        )
    own = [name for name in names if mentions[name] < 2]
    shares = _shares(max(0, size - len(names) + len(own)), own)
    return TableGroup(table_id, "dense", tuple(Variable(name, (shares.get(name, 1),)) for name in names), 0)


def _shares(total: int, names: Sequence[str]) -> dict[str, int]:
    return {name: (total + index) // len(names) for index, name in enumerate(names)}


def _is_adaptive(table: Table | None) -> bool:
    """Whether each weight moves by about the learning rate whatever its gradient, as under Adam."""
    rules = (table.sparse_rules or [table.dense_rule]) if table else []
    return any("adam" in rule.name.lower() for rule in rules)


class _Regression:
    def __init__(self, trainer: Trainer, dense: list[TableGroup]) -> None:
        self.job, self.dense = trainer.job, dense
        # Such a worker leaves the tables to the program's own ops.
        self.pulls_by_op = self.job.pslib and not trainer.worker.is_downpour
        uses = trainer.sparse_uses
        if not self.job.pslib:
            uses = [use for _, use in sorted({use.table_id: use for use in reversed(uses)}.items())]
        self.sparse: dict[str, SparseUse] = {}
        for use in uses:
            name = use.table.known_name if use.table else None
            name = name if name and name not in self.sparse else f"table_{use.table_id}"
            slots = use.slots if self.job.pslib else [Slot(str(1001 + use.table_id), f"{name}.rows")]
            self.sparse[name] = replace(use, slots=slots)
        self.graph = graph = ProgramBuilder()
        labels = (use.entry.message.label_var_name for use in uses if use.entry)
        self.label = graph.feed(next(filter(None, labels), LABEL), _COLUMN, "int64")
        self.features = graph.feed("stand_in_features", (-1, FEATURES), "float32")

    def program(self) -> Program:
        graph = self.graph
        # gpubox wants the lookups before any other op.
        for name, use in self.sparse.items():
            self._look_up(name, use)
        click = graph.apply("cast", {"X": self.label}, _COLUMN, out_dtype=_FLOAT32)
        graph.amend(click, stop_gradient=True)
        show = graph.apply("fill_any_like", {"X": click}, _COLUMN, value=1.0)
        graph.amend(show, stop_gradient=True)
        show_click = graph.apply("concat", {"X": [show, click]}, (-1, COUNTER_COLUMNS), axis=1)
        graph.amend(show_click, stop_gradient=True)
        zero = graph.apply("fill_any_like", {"X": click}, _COLUMN, value=0.0)
        scores = [
            zero,
            *(score for use in self.sparse.values() for score in self._sparse_scores(use, show_click)),
        ]
        losses = []
        for tables in self._tables_by_loss():
            losses.append(self._loss(scores, tables, click))
            # PSLib trains sparse tables from a program's first loss only.
            scores = [graph.amend(graph.apply("sum", {"X": scores}, _COLUMN), stop_gradient=True)]
        if not self.job.pslib:
            # Tables are numbered in the order of the optimizer ops.
            for name in [*self.sparse, *(name for group in self.dense for name in group.names)]:
                pair = [name, gradient_name(name)]
                graph.append("sgd", {"Param": name}, {"ParamOut": name}, op_role=OPTIMIZE, op_role_var=pair)
        return graph.program(FILE, losses)

    def _tables_by_loss(self) -> list[list[TableGroup]]:
        """PSLib starts a new table of weights for each loss."""
        groups: list[list[TableGroup]] = [[]]
        for table in self.dense:
            if groups[-1] and self.job.pslib and table.kind == "dense" and table.tag is None:
                groups.append([])
            groups[-1].append(table)
        return groups

    def _parameter(self, name: str, shape: tuple[int, ...], value: float | None = None) -> None:
        if name in self.graph.variables:
            return
        self.graph.declare(Variable(name, shape, persistable=True, is_parameter=True))
        if value is None:
            self.graph.start(name, "uniform_random", seed=0, min=-_SPREAD, max=_SPREAD)
        else:
            self.graph.start(name, CONSTANT, value=value)

    def _has_counters(self, use: SparseUse) -> bool:
        """Whether the program gets show and click in the first two columns, and has to deal with them."""
        in_row = bool(use.table and use.table.accessor and use.table.accessor.counters)
        return in_row and (not self.job.pslib or (use.counts_by_gradient and not self.pulls_by_op))

    def _width(self, use: SparseUse) -> int:
        table = use.table
        if use.entry and use.entry.message.emb_dim > 0:
            return int(use.entry.message.emb_dim)
        if table is None:
            return _UNKNOWN_WIDTH
        if table.accessor is None:
            return max(1, table.embedx_dim if table.kind == "geo" else table.embedx_dim + 1)
        dropped = 0 if self._has_counters(use) or self.pulls_by_op else table.accessor.counters
        return max(1, table.accessor.pull_width(table.embedx_dim) - dropped)

    def _look_up(self, name: str, use: SparseUse) -> None:
        rows = (use.table.fea_dim or _UNKNOWN_ROWS) if use.table and use.table.kind == "geo" else None
        self._parameter(name, (rows or 1, self._width(use)))
        if self.pulls_by_op:
            op_type, attrs = "pull_sparse", {"TableId": use.table_id, "CtrLabelName": self.label}
        else:
            op_type, attrs = "lookup_table", {"is_sparse": True, "remote_prefetch": True, "padding_idx": -1}
        for slot in use.slots:
            if slot.ids not in self.graph.variables:
                self.graph.feed(slot.ids, _COLUMN, "int64")
            frozen = not (slot.pushed or self.pulls_by_op)
            self.graph.declare(Variable(slot.output, (-1, self._width(use)), stop_gradient=frozen))
            inputs, outputs = {"W": name, "Ids": slot.ids}, {"Out": slot.output}
            self.graph.append(op_type, inputs, outputs, is_distributed=rows is None, **attrs)

    def _sparse_scores(self, use: SparseUse, show_click: str) -> list[str]:
        width = self._width(use)
        if self._has_counters(use):
            width = max(1, width - COUNTER_COLUMNS)
        slot_count = sum(len(each.slots) for each in self.sparse.values())
        scores = []
        for slot in use.slots:
            rows = slot.output
            if self._has_counters(use):
                rows = self.graph.apply(CVM, {"X": rows, "CVM": show_click}, (-1, width), "Y", use_cvm=False)
            total = self.graph.apply("reduce_sum", {"X": rows}, _COLUMN, dim=[1], keep_dim=True)
            scale = _steady_scale(width, _is_adaptive(use.table)) / math.sqrt(slot_count)
            scores.append(self.graph.apply("scale", {"X": total}, _COLUMN, scale=scale))
        return scores

    def _loss(self, scores: Sequence[str], tables: Sequence[TableGroup], click: str) -> str:
        graph = self.graph
        terms = [
            *scores,
            *(term for table in tables if table.kind == "data_norm" for term in self._normalized(table)),
        ]
        terms += self._linear([table for table in tables if table.kind == "dense" and table.tag is None])
        score = graph.apply("sum", {"X": terms}, _COLUMN)
        for table in tables:
            if table.tag is not None:
                tag = graph.apply(
                    "reduce_max", {"X": graph.feed(TAG_VARIABLE, _COLUMN, "int64")}, (), reduce_all=True
                )
                wanted = graph.apply("fill_constant", {}, (), shape=[], dtype=_INT64, value=float(table.tag))
                with graph.only_if(
                    graph.amend(graph.apply("equal", {"X": tag, "Y": wanted}, ()), dtype="bool")
                ):
                    graph.append("sum", {"X": [score, *self._linear([table])]}, {"Out": score})
        each = graph.apply("sigmoid_cross_entropy_with_logits", {"X": score, "Label": click}, _COLUMN)
        return graph.apply("mean", {"X": each}, ())

    def _linear(self, tables: Sequence[TableGroup]) -> list[str]:
        """However many values there are, they are folded into one weight per feature."""
        graph = self.graph
        sizes = {var.name: var.size for table in tables for var in table.parameters}
        for name, size in sizes.items():
            self._parameter(name, (size,))
        if not sizes:
            return []
        total = sum(sizes.values())
        folds = max(1, -(-total // FEATURES))
        flat = graph.apply("concat", {"X": list(sizes)}, (total,), axis=0)
        padded = graph.apply("pad", {"X": flat}, (folds * FEATURES,), paddings=[0, folds * FEATURES - total])
        folded = graph.apply("reshape2", {"X": padded}, (folds, FEATURES, 1), shape=[folds, FEATURES, 1])
        weights = graph.apply("reduce_sum", {"X": folded}, (FEATURES, 1), dim=[0])
        score = graph.apply("matmul_v2", {"X": self.features, "Y": weights}, _COLUMN)
        scale = _steady_scale(folds, any(_is_adaptive(self.job.by_id.get(table.id)) for table in tables))
        return [graph.apply("scale", {"X": score}, _COLUMN, scale=scale)]

    def _normalized(self, table: TableGroup) -> list[str]:
        """The layers only have to gather statistics, so they add next to nothing to the score."""
        graph, terms = self.graph, []
        for layer, width in {var.name.rpartition(".")[0]: var.size for var in table.parameters}.items():
            inputs = {}
            starts = {"BatchSize": 1e4, "BatchSum": 0.0, "BatchSquareSum": 1e4 / 3}
            for (slot, value), suffix in zip(starts.items(), DATA_NORM_SUFFIXES, strict=True):
                inputs[slot] = layer + suffix
                self._parameter(layer + suffix, (width,), value)
            repeats = [1, width // FEATURES + 1]
            tiled = graph.apply("tile", {"X": self.features}, (-1, -1), repeat_times=repeats)
            inputs["X"] = graph.apply(
                "slice", {"Input": tiled}, (-1, width), axes=[1], starts=[0], ends=[width]
            )
            normalized = graph.apply("data_norm", inputs, (-1, width), "Y", epsilon=1e-5)
            total = graph.apply("reduce_sum", {"X": normalized}, _COLUMN, dim=[1], keep_dim=True)
            terms.append(graph.apply("scale", {"X": total}, _COLUMN, scale=1e-3 / max(1, width)))
        return terms


def _steady_scale(count: int, adaptive: bool) -> float:
    """For a sum of `count` weights, so that it moves as fast as a single weight would."""
    return 1 / count if adaptive else 1 / math.sqrt(count)
