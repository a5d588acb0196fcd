"""One pass of a model on labels, which stops at each parameter to ask what it holds."""

import abc
import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import ACTIVATIONS, KERNELS, MATMULS, Inputs, Labels
from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import Op, Variable, forward_ops, needed_for
from psdesc._model.model import Model, Program

Indexes = NDArray[np.int64]
INITIAL, ZERO, ONE = -1, -2, -3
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
_PREDICTIONS = {
    "log_loss": "Predicted",
    "bce_loss": "X",
    "cross_entropy": "X",
    "cross_entropy2": "X",
    "huber_loss": "X",
    "sigmoid_cross_entropy_with_logits": "X",
    "softmax_with_cross_entropy": "Logits",
}
"""The input that each loss compares with the label."""
_SUMS = ("reduce_sum", "reduce_mean", "sum", "elementwise_add", "elementwise_sub", *MATMULS)
LINEAR = "linear"


class Use(NamedTuple):
    """An op's use of a parameter."""

    var: Variable
    op: Op
    graph: "Graph"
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


class Graph:
    """The ops that a program's losses depend on."""

    def __init__(self, program: Program) -> None:
        self.program = program
        needed = needed_for(program.blocks, program.losses).ops
        self.ops = [op for op in program.forward_ops if op in needed]
        self._places = {op: place for place, op in enumerate(self.ops)}
        self.readers: dict[str, list[Op]] = {}
        self.feeds_behind: dict[Op, frozenset[str]] = {}
        behind = {var.name: frozenset([var.name]) for var in program.fed_variables}
        for op in self.ops:
            for name in op.input_names:
                self.readers.setdefault(name, []).append(op)
            self.feeds_behind[op] = frozenset[str]().union(*(behind.get(n, ()) for n in op.input_names))
            behind |= dict.fromkeys(op.output_names, self.feeds_behind[op])

    def is_parameter(self, name: str | None) -> bool:
        var = self.program.variables.get(name or "")
        return bool(var and var.persistable and var.dtype and var.size > 0)

    def is_layer(self, op: Op) -> bool:
        """Whether it multiplies data by a matrix of weights."""
        if op.type not in MATMULS or self.is_parameter(op.input("X")) or labels.is_transposed(op, "X"):
            return False
        return self.is_parameter(op.input("Y")) and len(self.program.variables[op.inputs["Y"][0]].shape) <= 2

    @cached_property
    def shows_its_predictions(self) -> bool:
        """Whether every weight that meets data reaches the losses through an op that is known as a loss."""
        wanted = set(self.program.losses)
        for op in reversed(self.ops):
            if op.type not in _PREDICTIONS and not wanted.isdisjoint(op.output_names):
                if self.feeds_behind[op] and any(map(self.is_parameter, op.input_names)):
                    return False
                wanted.update(op.input_names)
        return True

    def _after(self, op: Op) -> Iterator[Op]:
        readers = (reader for name in op.output_names for reader in self.readers.get(name, ()))
        return (reader for reader in readers if self._places[reader] > self._places[op])

    def activation_after(self, op: Op) -> str:
        """The type of the first op behind a layer that is no part of it."""
        for following in self._after(op):
            inner = following.type == "dropout" or any(map(self.is_parameter, following.input_names))
            return (
                self.activation_after(following) if inner and not self.is_layer(following) else following.type
            )
        return ""

    def is_summed(self, op: Op) -> bool:
        """Whether its result is added to other values before a layer can weigh it."""
        waiting, seen = [op], {op}
        while waiting:
            for following in set(self._after(waiting.pop())) - seen:
                if following.type in _SUMS and not any(map(self.is_parameter, following.input_names)):
                    return True
                if not (self.is_layer(following) or following.type in ACTIVATIONS):
                    waiting.append(following)
                seen.add(following)
        return False


class Network:
    """A model's graphs, and what the descriptors add to them."""

    def __init__(self, model: Model, counters: Mapping[str, int]) -> None:
        self.graphs = [Graph(program) for program in model.programs]
        self.counters = counters
        """By sparse table, how many columns of a pulled row are show and click."""

    @cached_property
    def embeddings(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {}
        for op in (op for graph in self.graphs for op in graph.ops if op.type in LOOKUPS):
            found.setdefault(op.inputs["W"][0], []).append(op)
        return found

    @cached_property
    def feeds(self) -> dict[str, Variable]:
        return {v.name: v for g in self.graphs for v in g.program.fed_variables if v.name in g.readers}

    @cached_property
    def feeds_of(self) -> dict[str, set[str]]:
        """By parameter, in running order: the feeds behind the values that it meets."""
        found: dict[str, set[str]] = {}
        for graph in self.graphs:
            for op in graph.ops:
                for name in filter(graph.is_parameter, op.input_names):
                    found.setdefault(name, set()).update(graph.feeds_behind[op])
        return found

    @cached_property
    def layer_count(self) -> int:
        return len({op.input("Y") for graph in self.graphs for op in graph.ops if graph.is_layer(op)})


class Trace(abc.ABC):
    """`single` names the feeds that hold one id in either model, so that pooling leaves them as they are."""

    def __init__(self, network: Network, single: set[str]) -> None:
        self.network, self._single = network, single
        self.results: list[tuple[Graph, Op, Labels]] = []
        self.losses: list[Labels] = []
        self.predictions: list[Labels] = []
        self._rectified: set[int] = set()
        self._logits: dict[bytes, Labels] = {}

    @abc.abstractmethod
    def feed(self, var: Variable) -> Labels: ...

    @abc.abstractmethod
    def weights(self, use: Use) -> Labels: ...

    @abc.abstractmethod
    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        """A label for each column of an embedding."""

    def ran(self, op: Op, inputs: Inputs, result: Labels) -> None:  # noqa: B027 (optional)
        """Called after each op."""

    def run(self) -> None:
        for graph in self.network.graphs:
            self._scope: dict[str, Labels] = {}
            for op in graph.ops:
                self._step(graph, op)
            self.losses += [self._value(graph, name) for name in graph.program.losses]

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
        self.results.append((graph, op, result))
        if op.type in ("sigmoid", "softmax"):
            self._logits[result.tobytes()] = inputs["X"][0].ravel()
        if op.type in _PREDICTIONS:
            predicted = inputs[_PREDICTIONS[op.type]][0].ravel()
            self.predictions.append(self._logits.get(predicted.tobytes(), predicted))
        self.ran(op, inputs, result)

    def _kernel(
        self, op: Op, inputs: Inputs, shape: labels.Shape, feeds: frozenset[str], held: set[str]
    ) -> list[Labels]:
        if op.type in LOOKUPS:
            rows = (ids.reshape(-1, 1) * inputs["W"][0] for ids in inputs["Ids"])
            return [labels.shaped(labels.hashed_but_zero(each, "row"), shape) for each in rows]
        if not held.isdisjoint(self.network.embeddings):
            return []
        if op.type == "sequence_pool" and feeds <= self._single:
            return inputs["X"]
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


def _body(program: Program, op: Op) -> list[object]:
    """The ops of a branch or a loop, with each variable known by its first mention."""
    if "sub_block" not in op.attrs:
        return []
    numbers = {name: index for index, name in enumerate(op.input_names)}
    return [
        (
            inner.type,
            labels.settings(inner),
            [numbers.setdefault(name, len(numbers)) for name in (*inner.input_names, *inner.output_names)],
        )
        for inner in forward_ops(program.blocks, op.attrs["sub_block"])
    ]
