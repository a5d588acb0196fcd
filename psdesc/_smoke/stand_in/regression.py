"""A logistic regression in which every value of every table has a say."""

import math
from collections.abc import Sequence

from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._catalog.initializers import CONSTANT
from psdesc._catalog.ops import DATA_NORM_SUFFIXES, GRADIENT_SUFFIX, OPTIMIZE
from psdesc._program.builder import ProgramBuilder
from psdesc._program.graph import Variable
from psdesc._program.model import Program
from psdesc._smoke.stand_in.wanted import Dense, Sparse, Wanted

FILE = "<stand-in model>"
FEATURES = 8
_SPREAD = 0.01
_COLUMN = (-1, 1)
_INT64, _FLOAT32 = 3, 5


def regression_over(wanted: Wanted) -> Program:
    return _Regression(wanted).program()


class _Regression:
    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.slot_count = sum(len(table.slots) for table in wanted.sparse)
        self.graph = graph = ProgramBuilder()
        self.label = graph.feed(wanted.label, _COLUMN, "int64")
        self.features = graph.feed("stand_in_features", (-1, FEATURES), "float32")

    def program(self) -> Program:
        graph, wanted = self.graph, self.wanted
        # gpubox wants the lookups before any other op.
        for table in wanted.sparse:
            self._look_up(table)
        click = graph.apply("cast", {"X": self.label}, _COLUMN, out_dtype=_FLOAT32)
        graph.amend(click, stop_gradient=True)
        show = graph.apply("fill_any_like", {"X": click}, _COLUMN, value=1.0)
        graph.amend(show, stop_gradient=True)
        show_click = graph.apply("concat", {"X": [show, click]}, (-1, COUNTER_COLUMNS), axis=1)
        graph.amend(show_click, stop_gradient=True)
        zero = graph.apply("fill_any_like", {"X": click}, _COLUMN, value=0.0)
        scores = [
            zero,
            *(score for table in wanted.sparse for score in self._sparse_scores(table, show_click)),
        ]
        losses = []
        for tables in self._tables_by_loss():
            losses.append(self._loss(scores, tables, click))
            # PSLib trains sparse tables from a program's first loss only.
            scores = [graph.amend(graph.apply("sum", {"X": scores}, _COLUMN), stop_gradient=True)]
        if wanted.one_ps:
            # Tables are numbered in the order of the optimizer ops.
            for name in [table.name for table in wanted.sparse] + [n for t in wanted.dense for n in t.sizes]:
                pair = [name, name + GRADIENT_SUFFIX]
                graph.append("sgd", {"Param": name}, {"ParamOut": name}, op_role=OPTIMIZE, op_role_var=pair)
        return graph.program(FILE, losses)

    def _tables_by_loss(self) -> list[list[Dense]]:
        """PSLib starts a new table of weights for each loss."""
        groups: list[list[Dense]] = [[]]
        for table in self.wanted.dense:
            if groups[-1] and not (self.wanted.one_ps or table.statistics or table.tag is not None):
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

    def _look_up(self, table: Sparse) -> None:
        self._parameter(table.name, (table.rows or 1, table.width))
        if self.wanted.pulls_by_op:
            op_type, attrs = "pull_sparse", {"TableId": table.id, "CtrLabelName": self.label}
        else:
            op_type, attrs = "lookup_table", {"is_sparse": True, "remote_prefetch": True, "padding_idx": -1}
        for slot in table.slots:
            if slot.ids not in self.graph.variables:
                self.graph.feed(slot.ids, _COLUMN, "int64")
            self.graph.declare(Variable(slot.output, (-1, table.width), stop_gradient=not slot.trained))
            inputs, outputs = {"W": table.name, "Ids": slot.ids}, {"Out": slot.output}
            self.graph.append(op_type, inputs, outputs, is_distributed=table.rows is None, **attrs)

    def _sparse_scores(self, table: Sparse, show_click: str) -> list[str]:
        width = max(1, table.width - COUNTER_COLUMNS * table.counters)
        scores = []
        for slot in table.slots:
            rows = slot.output
            if table.counters:
                rows = self.graph.apply(
                    "cvm", {"X": rows, "CVM": show_click}, (-1, width), "Y", use_cvm=False
                )
            total = self.graph.apply("reduce_sum", {"X": rows}, _COLUMN, dim=[1], keep_dim=True)
            scale = _steady_scale(width, table.adaptive) / math.sqrt(self.slot_count)
            scores.append(self.graph.apply("scale", {"X": total}, _COLUMN, scale=scale))
        return scores

    def _loss(self, scores: Sequence[str], tables: Sequence[Dense], click: str) -> str:
        graph = self.graph
        terms = [*scores, *(term for table in tables if table.statistics for term in self._normalized(table))]
        terms += self._linear([table for table in tables if not table.statistics and table.tag is None])
        score = graph.apply("sum", {"X": terms}, _COLUMN)
        for table in tables:
            if table.tag is not None:
                tag = graph.apply(
                    "reduce_max", {"X": graph.feed("cond_tag", _COLUMN, "int64")}, (), reduce_all=True
                )
                wanted = graph.apply("fill_constant", {}, (), shape=[], dtype=_INT64, value=float(table.tag))
                with graph.only_if(
                    graph.amend(graph.apply("equal", {"X": tag, "Y": wanted}, ()), dtype="bool")
                ):
                    graph.append("sum", {"X": [score, *self._linear([table])]}, {"Out": score})
        each = graph.apply("sigmoid_cross_entropy_with_logits", {"X": score, "Label": click}, _COLUMN)
        return graph.apply("mean", {"X": each}, ())

    def _linear(self, tables: Sequence[Dense]) -> list[str]:
        """However many values there are, they are folded into one weight per feature."""
        graph = self.graph
        sizes = {name: size for table in tables for name, size in table.sizes.items()}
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
        scale = _steady_scale(folds, any(table.adaptive for table in tables))
        return [graph.apply("scale", {"X": score}, _COLUMN, scale=scale)]

    def _normalized(self, table: Dense) -> list[str]:
        """The layers only have to gather statistics, so they add next to nothing to the score."""
        graph, terms = self.graph, []
        for layer, width in {name.rpartition(".")[0]: size for name, size in table.sizes.items()}.items():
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
