"""The shape of a model: which ops lead to which, and which label each prediction is trained on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import ACTIVATIONS, KEEP_ZERO, MATMULS, REDUCTIONS, RESHAPES
from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import Op, Variable, needed_for
from psdesc._model.model import Model, Program

_LOSSES = {
    "log_loss": ("Predicted", "Labels"),
    "bce_loss": ("X", "Label"),
    "cross_entropy": ("X", "Label"),
    "cross_entropy2": ("X", "Label"),
    "huber_loss": ("X", "Y"),
    "kldiv_loss": ("X", "Target"),
    "nll_loss": ("X", "Label"),
    "sigmoid_cross_entropy_with_logits": ("X", "Label"),
    "softmax_with_cross_entropy": ("Logits", "Label"),
}
"""The inputs of each loss that hold the prediction and the label."""
_ADDITIONS = ("sum", "elementwise_add", "elementwise_sub")
_JOIN_LOSSES = (*_ADDITIONS, *RESHAPES, "mean", "reduce_mean", "reduce_sum", "scale", "assign", "cast")
NORMS = ("batch_norm", "layer_norm")


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A prediction that a loss trains. Where the loss is written by hand, a term of it stands in."""

    graph: "Graph"
    op: Op
    """Where the prediction meets the label."""
    prediction: str
    label: str | None
    label_feeds: frozenset[str]
    ops: Mapping[Op, int]
    """Those that compute the prediction, each with the most layers between it and the prediction."""

    @cached_property
    def depths(self) -> dict[str, int]:
        """The same by parameter, the last first."""
        return {name: depth for op, depth in self.ops.items() for name in self.graph.parameters_of(op)}

    @cached_property
    def layers(self) -> list[str]:
        """Their matrices, the last first."""
        return list(dict.fromkeys(op.inputs["Y"][0] for op in self.ops if self.graph.is_layer(op)))


class Graph:
    """The ops that a program's losses depend on."""

    def __init__(self, program: Program) -> None:
        self.program = program
        needed = needed_for(program.blocks, program.losses).ops
        self.ops = [op for op in program.forward_ops if op in needed]
        self.readers: dict[str, list[Op]] = {}
        self.feeds_behind: dict[Op, frozenset[str]] = {}
        self._sources: dict[Op, dict[str, Op]] = {}
        self._followers: dict[Op, list[Op]] = {op: [] for op in self.ops}
        self._fed = {var.name for var in program.fed_variables}
        self._writers: dict[str, Op] = {}
        for op in self.ops:
            for name in op.input_names:
                self.readers.setdefault(name, []).append(op)
            # The `CVM` input holds the label, and only the backward pass reads it.
            read = [name for slot, names in op.inputs.items() if slot != "CVM" for name in names]
            self._sources[op] = {name: self._writers[name] for name in read if name in self._writers}
            for source in dict.fromkeys(self._sources[op].values()):
                self._followers[source].append(op)
            self.feeds_behind[op] = frozenset[str]().union(*(self._feeds_of(op, name) for name in read))
            self._writers |= dict.fromkeys(op.output_names, op)

    def _feeds_of(self, op: Op, name: str) -> frozenset[str]:
        if name in self._sources[op]:
            return self.feeds_behind[self._sources[op][name]]
        return frozenset([name] if name in self._fed else [])

    def is_parameter(self, name: str | None) -> bool:
        var = self.program.variables.get(name or "")
        return bool(var and var.persistable and var.dtype and var.size > 0)

    def parameters_of(self, op: Op) -> list[str]:
        return list(filter(self.is_parameter, op.input_names))

    def is_layer(self, op: Op) -> bool:
        """Whether it multiplies data by a matrix of weights."""
        if op.type not in MATMULS or self.is_parameter(op.input("X")) or labels.is_transposed(op, "X"):
            return False
        return self.is_parameter(op.input("Y")) and len(self.program.variables[op.inputs["Y"][0]].shape) <= 2

    def _downstream(self, starts: list[Op], passes: Callable[[Op], bool]) -> Iterator[Op]:
        """The ops that read the results of `starts`, directly or through ops that `passes`."""
        waiting, seen = list(starts), set[Op]()
        while waiting:
            for op in self._followers[waiting.pop()]:
                if op not in seen:
                    seen.add(op)
                    yield op
                    if passes(op):
                        waiting.append(op)

    def activation_after(self, op: Op) -> str:
        """The type of the first op behind a layer that is no part of it."""

        def is_inner(op: Op) -> bool:
            return op.type == "dropout" or (bool(self.parameters_of(op)) and not self.is_layer(op))

        return next((each.type for each in self._downstream([op], is_inner) if not is_inner(each)), "")

    def _before_weights(self, op: Op) -> Iterator[Op]:
        """The ops without parameters that a zero reaches from `op`, before a weight can hold it back."""

        def passes(op: Op) -> bool:
            weighs = self.is_layer(op) or (op.type in NORMS and op.input("Scale"))
            return not (weighs or op.type in _LOSSES or op.type in ACTIVATIONS - KEEP_ZERO)

        return (each for each in self._downstream([op], passes) if not self.parameters_of(each))

    def is_summed(self, op: Op) -> bool:
        """Whether its result is added to other values before a layer can weigh it."""
        return any(each.type in (*_ADDITIONS, *REDUCTIONS, *MATMULS) for each in self._before_weights(op))

    def has_columns_summed(self, op: Op) -> bool:
        """Whether the columns of its result are added to each other before a layer can weigh them."""

        def sums_columns(op: Op) -> bool:
            if op.type not in REDUCTIONS:
                return op.type in MATMULS
            rank = len(self.program.variables[op.inputs["X"][0]].shape)
            return not {-1, rank - 1}.isdisjoint(op.attrs.get("dim") or [-1])

        return any(map(sums_columns, self._before_weights(op)))

    def is_bypassed(self, op: Op) -> bool:
        """Whether its input is added to what comes of it, as in a residual block."""
        sums = {each for each in self.readers[op.inputs["X"][0]] if each.type in _ADDITIONS}
        return bool(sums) and not sums.isdisjoint(self._downstream([op], bool))

    def is_in_the_way(self, op: Op) -> bool:
        """Whether it reads the result of an activation that nothing else reads."""
        source = self._sources[op].get(op.inputs["X"][0])
        return bool(source and source.type in ACTIVATIONS and self._followers[source] == [op])

    @cached_property
    def behind_batch_norm(self) -> set[Op]:
        """The ops that read the result of a batch norm, with no layer in between."""
        norms = [op for op in self.ops if op.type == "batch_norm"]
        return set(self._downstream(norms, lambda op: not self.is_layer(op)))

    def first_on_data(self, op: Op) -> list[Op]:
        """Where the parameters of `op` first meet data: there, or behind a reshape or the like."""
        if self.feeds_behind[op]:
            return [op]
        reached = self._downstream([op], lambda op: not self.feeds_behind[op])
        return [each for each in reached if self.feeds_behind[each]]

    @cached_property
    def tasks(self) -> list[Task]:
        """In running order."""
        trained, past_a_loss = set[Op](), set[Op]()
        for op in self.ops:
            if self.parameters_of(op) or not trained.isdisjoint(self._sources[op].values()):
                trained.add(op)
            if self._compared(op, trained) or not past_a_loss.isdisjoint(self._sources[op].values()):
                past_a_loss.add(op)
        inputs = frozenset[str]().union(
            *(self.feeds_behind[op] for op in self.ops if self._meets(op, past_a_loss))
        )
        known: list[Task] = []
        terms: list[Task] = []
        wanted = {self._writers.get(name) for name in self.program.losses}
        for op in reversed(self.ops):
            if op not in wanted or op not in trained or not self.feeds_behind[op]:
                continue
            if compared := self._compared(op, trained):
                prediction, label = compared
                last = self._sources[op].get(prediction)
                known.append(self._task(op, last, prediction, label, self._feeds_of(op, label)))
            elif op in past_a_loss or (op.type in _JOIN_LOSSES and not self.parameters_of(op)):
                wanted.update(self._sources[op].values())
            else:
                result = op.output("Out") or op.output("Y") or next(op.output_names)
                terms.append(self._task(op, op, result, None, self.feeds_behind[op] - inputs))
        # A term that trains nothing of its own, such as a focal weight, is no prediction.
        covered = {name for task in known for name in task.depths}
        found = {task.op: task for task in (*known, *(t for t in terms if not covered.issuperset(t.depths)))}
        return [found[op] for op in self.ops if op in found]

    def _meets(self, op: Op, past_a_loss: set[Op]) -> bool:
        return op not in past_a_loss and bool(self.parameters_of(op))

    def _compared(self, op: Op, trained: set[Op]) -> tuple[str, str] | None:
        """The prediction and the label, if `op` is a loss or the difference in a squared error."""
        if op.type in _LOSSES:
            prediction, label = map(op.input, _LOSSES[op.type])
            return (prediction, label) if prediction and label else None
        followers = self._followers[op]
        if op.type != "elementwise_sub" or not any(f.type in ("square", "abs", "pow") for f in followers):
            return None
        x, y = op.inputs["X"][0], op.inputs["Y"][0]
        for prediction, label in ((x, y), (y, x)):
            is_fed = self._sources[op].get(label) not in trained and self._feeds_of(op, label)
            if is_fed and self._sources[op].get(prediction) in trained and not self._leads_to_a_layer(op):
                return prediction, label
        return None

    def _leads_to_a_layer(self, op: Op) -> bool:
        return any(self.is_layer(each) or each.type in _LOSSES for each in self._downstream([op], bool))

    def _task(
        self, op: Op, last: Op | None, prediction: str, label: str | None, feeds: frozenset[str]
    ) -> Task:
        depths, ops = {last: 0}, {}
        for each in reversed(self.ops):
            if each in depths:
                ops[each] = depths[each]
                below = depths[each] + 1 if self.is_layer(each) else depths[each]
                for source in self._sources[each].values():
                    depths[source] = max(depths.get(source, 0), below)
        return Task(graph=self, op=op, prediction=prediction, label=label, label_feeds=feeds, ops=ops)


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
                for name in graph.parameters_of(op):
                    found.setdefault(name, set()).update(graph.feeds_behind[op])
        return found

    @cached_property
    def tasks(self) -> list[Task]:
        return [task for graph in self.graphs for task in graph.tasks]

    def tasks_of(self, parameter: str) -> list[Task]:
        return [task for task in self.tasks if parameter in task.depths]
