"""One pass of a model on labels, which stops at each parameter to ask what it holds."""

import abc
import contextlib
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import ACTIVATIONS, KERNELS, REDUCTIONS, Inputs, Labels
from psdesc._checkpoint.migration.matching.graph import NORMS, Graph, Network, Task
from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import Op, Variable, forward_ops
from psdesc._model.model import Program
from psdesc._model.wiring import settings

Indexes = NDArray[np.int64]
INITIAL, ZERO, ONE, SMALL = -1, -2, -3, -4
"""Where a weight comes from, if not from a place in an old parameter."""

_NEUTRAL = {
    "elementwise_add": {"X": ZERO, "Y": ZERO},
    "elementwise_sub": {"X": ZERO, "Y": ZERO},
    "elementwise_mul": {"X": ONE, "Y": ONE},
    "elementwise_div": {"Y": ONE},
    "prelu": {"Alpha": INITIAL},
    "layer_norm": {"Scale": ONE, "Bias": ZERO},
    "batch_norm": {"Scale": ONE, "Bias": ZERO, "Mean": ZERO, "Variance": ONE},
    # Its first and last sums start equal, and then it changes nothing.
    "data_norm": {
        "BatchSize": INITIAL,
        "BatchSum": ZERO,
        "BatchSquareSum": INITIAL,
        "scale_w": ONE,
        "bias": ZERO,
    },
}
"""The ops that give each value its own weight. By input, the weight that leaves the value as it is."""
_KEEP_ORDER = {*ACTIVATIONS, *NORMS, *REDUCTIONS}
_KEEP_ORDER |= {"scale", "dropout", "clip", "cast", "softmax", "prelu", "sequence_pool"}
LINEAR = "linear"


def function_of(op: Op) -> str | None:
    """What an op computes, if another function in its place would leave each column where it is."""
    return repr((op.type, settings(op))) if op.type in _KEEP_ORDER else None


class Use(NamedTuple):
    """An op's use of a parameter."""

    var: Variable
    op: Op
    graph: Graph
    role: str
    """`LINEAR`, or the op's type and input. Only parameters of one role stand for each other."""
    data: Labels
    """The values that the weights meet; empty where the op is not known that well."""
    meets: Indexes
    """For each of those, the row of a matrix or the place of a weight."""
    neutral: int = INITIAL

    @property
    def places(self) -> Indexes:
        """Of the weights in the parameter: a row for each value of `meets`."""
        places: Indexes = np.arange(self.var.size)
        if self.role != LINEAR:
            return places[:, None]
        places = places.reshape(self.var.shape[0], -1)
        return places.T if labels.is_transposed(self.op, "Y") else places

    @property
    def rows(self) -> int:
        if self.role != LINEAR:
            return self.var.size
        return self.var.shape[-1 if labels.is_transposed(self.op, "Y") else 0]

    @property
    def columns(self) -> int:
        return self.var.size // self.rows


class Trace(abc.ABC):
    """`single` names the feeds that hold one id in either model, so that pooling leaves them as they are.

    With `ignored`, the pass skips those functions and any `padding_idx`. Equal labels then show only that two
    values come from the same inputs, which is enough to place a weight.
    """

    def __init__(self, network: Network, single: Set[str], ignored: Set[str] | None = None) -> None:
        self.network, self._single, self.ignored = network, single, ignored
        self.results: dict[Op, Labels] = {}
        self.predictions: dict[Task, bytes] = {}
        self.targets: dict[Task, bytes] = {}
        self._rectified: set[int] = set()
        self._logits: dict[bytes, Labels] = {}

    @abc.abstractmethod
    def feed(self, var: Variable) -> Labels: ...

    @abc.abstractmethod
    def weights(self, use: Use) -> Labels: ...

    @abc.abstractmethod
    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        """A label for each column of an embedding."""

    @cached_property
    def values(self) -> Labels:
        """All that it has computed, and zero. Sorted."""
        return np.unique(np.concatenate([np.zeros(1, np.uint64), *self.results.values()]))

    def ran(self, op: Op, inputs: Inputs, result: Labels) -> None:  # noqa: B027 (optional)
        """Called after each op."""

    def run(self) -> None:
        for graph in self.network.graphs:
            self._scope: dict[str, Labels] = {}
            tasks = {task.op: task for task in graph.tasks}
            for op in graph.ops:
                self._step(graph, op)
                if task := tasks.get(op):
                    predicted = self._value(graph, task.prediction).ravel()
                    self.predictions[task] = self._logits.get(predicted.tobytes(), predicted).tobytes()
                    self.targets[task] = self._value(graph, task.label).tobytes() if task.label else b""

    def _value(self, graph: Graph, name: str) -> Labels:
        if name not in self._scope:
            var = graph.program.variables.get(name) or Variable(name)
            fed = name in self.network.feeds
            self._scope[name] = self.feed(var) if fed else labels.fresh(var.shape, "unwritten")
        return self._scope[name]

    def _step(self, graph: Graph, op: Op) -> None:
        variables = graph.program.variables
        held = {name for name in op.input_names if graph.is_parameter(name) and name not in self._scope}
        data = {name: self._value(graph, name) for name in op.input_names if name not in held}
        inputs = {
            slot: [data[n] if n in data else self._parameter(graph, op, slot, n, data) for n in names]
            for slot, names in op.inputs.items()
        }
        main = op.outputs.get("Out") or op.outputs.get("Y") or ()
        results: list[Labels] = []
        # A kernel raises on what it cannot follow, such as a computed shape. Then the op counts as unknown.
        with contextlib.suppress(ValueError, KeyError, IndexError, TypeError):
            results = self._kernel(op, inputs, variables[main[0]].shape, graph.feeds_behind[op], held)
        found = dict(zip(main, map(np.atleast_1d, results), strict=False))
        unknown: list[object] = []
        for slot, names in op.outputs.items():
            for index, name in enumerate(names):
                if name not in found and name not in held and (not found or name in graph.readers):
                    unknown = unknown or [*labels.digest(op, inputs), _body(graph.program, op)]
                    shape = variables[name].shape if name in variables else ()
                    found[name] = labels.fresh(shape, unknown, slot, index)
        self._scope.update(found)
        result = np.concatenate([values.ravel() for values in found.values()] or [np.zeros(0, np.uint64)])
        self.results[op] = result
        if op.type in ("sigmoid", "softmax"):
            self._logits[result.tobytes()] = inputs["X"][0].ravel()
        self.ran(op, inputs, result)

    def _kernel(
        self, op: Op, inputs: Inputs, shape: labels.Shape, feeds: frozenset[str], held: set[str]
    ) -> list[Labels]:
        if op.type in LOOKUPS:
            rows = (ids.reshape(-1, 1) * inputs["W"][0] for ids in inputs["Ids"])
            padding = op.attrs.get("padding_idx", -1) if self.ignored is None else -1
            return [labels.shaped(labels.hashed_but_zero(each, "row", padding), shape) for each in rows]
        if not held.isdisjoint(self.network.embeddings):
            return []
        if op.type == "sequence_pool" and feeds <= self._single:
            return inputs["X"]
        if self.ignored and function_of(op) in self.ignored:
            return [_skipped(op, inputs, shape)]
        result = KERNELS[op.type](op, inputs, shape)
        if op.type == "relu":
            # What a `relu` has made passes another one unchanged, which lets a new layer hand it on.
            x = inputs["X"][0]
            result = np.where(np.isin(x, np.fromiter(self._rectified, np.uint64)), x, result)
            self._rectified.update(result.ravel().tolist())
        return result if isinstance(result, list) else [result]

    def _parameter(self, graph: Graph, op: Op, slot: str, name: str, data: Mapping[str, Labels]) -> Labels:
        var = graph.program.variables[name]
        if name in self.network.embeddings:
            return self.columns(var, op, graph)
        shape = var.shape or (1,)
        use = Use(var, op, graph, f"{op.type} {slot}", np.zeros(0, np.uint64), np.zeros(0, np.int64))
        other = data.get(op.input("Y" if slot == "X" else "X") or "")
        if other is not None and graph.is_layer(op):
            use = use._replace(role=LINEAR, data=other.ravel())
            use = use._replace(meets=np.arange(other.size) % use.rows)
        elif other is not None and slot in _NEUTRAL.get(op.type, ()):
            with contextlib.suppress(ValueError):
                places = labels.aligned(op, other, np.arange(var.size).reshape(shape))
                met, places = (each.ravel() for each in np.broadcast_arrays(other, places))
                role = op.type if slot in ("X", "Y") else use.role
                use = use._replace(role=role, data=met, meets=places, neutral=_NEUTRAL[op.type][slot])
        return self.weights(use).reshape(shape)


def _skipped(op: Op, inputs: Inputs, shape: labels.Shape) -> Labels:
    x = inputs["X"][0]
    if op.type in NORMS:
        return labels.scaled(op, inputs, x)
    if op.type in REDUCTIONS:
        total = KERNELS["reduce_sum"](replace(op, type="reduce_sum"), inputs, shape)
        assert not isinstance(total, list)
        return total
    # A new gate lets the old values through.
    return np.where(x == 0, np.uint64(1), x) if op.type == "sigmoid" else x


def _body(program: Program, op: Op) -> list[object]:
    """The ops of a branch or a loop, with each variable known by its first mention."""
    if "sub_block" not in op.attrs:
        return []
    numbers = {name: index for index, name in enumerate(op.input_names)}
    return [
        (
            inner.type,
            settings(inner),
            [numbers.setdefault(name, len(numbers)) for name in (*inner.input_names, *inner.output_names)],
        )
        for inner in forward_ops(program.blocks, op.attrs["sub_block"])
    ]
