"""How new weights start: so that they change no prediction, get a gradient, and throw nothing off."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import MATMULS, Inputs, Labels
from psdesc._checkpoint.migration.matching.graph import Graph, Task
from psdesc._checkpoint.migration.matching.old_model import (
    Ancestor,
    Mask,
    OldTrace,
    column_labels,
    weight_labels,
)
from psdesc._checkpoint.migration.matching.trace import INITIAL, LINEAR, ONE, SMALL, ZERO, Indexes, Trace, Use
from psdesc._model.graph import Op, Variable

SMALL_WEIGHT = 1e-4
"""Paddle's own `initial_range`. The product of two such values is lost in a float32 prediction."""
_PAST_A_KINK = 1e-6
"""A relu's gradient depends on the sign of its input alone, so this much lets it through."""
_KINKS = ("relu", "relu6", "abs")
_PRODUCTS = (*MATMULS, "elementwise_mul", "square", "pow", "p_norm")
SCALES = ("elementwise_mul", "batch_norm Scale", "layer_norm Scale")
"""The roles of the weights that multiply one value each."""


def are_among(values: Labels, known: Labels) -> Mask:
    """`known` is sorted, and not empty."""
    found: Mask = known[np.searchsorted(known, values).clip(max=len(known) - 1)] == values
    return found


class Choice(NamedTuple):
    """What a new dense parameter goes on from."""

    old: str | None = None
    rows: Indexes | None = None
    """For each row, the old one, or -1."""
    columns: Indexes | None = None
    silent: bool = False
    """Its new outputs start as zeros, since they are added to old values."""
    handed_on: Indexes | None = None
    """The inputs that a new layer hands on unchanged."""
    by_position: bool = False
    """It was not seen to meet the values that the old one met."""


class NewTrace(Trace):
    """The new model, with the weights that `choices` and `ancestors` give it."""

    def __init__(self, old: OldTrace, tasks: Mapping[Task, Task]) -> None:
        super().__init__(old.question.new, old.question.single, old.ignored)
        self.old, self.question = old, old.question
        self.tasks = tasks
        """The new task for each old one that goes on."""
        self.choices: dict[str, Choice] = {}
        self.ancestors: dict[str, Ancestor | None] = {}
        self.places: dict[str, Indexes] = {}
        """By dense parameter: for each weight, its place in the old one, or how it starts."""
        self.starts: dict[str, int] = {}
        """By embedding, what its new columns start as."""

    def feed(self, var: Variable) -> Labels:
        return self.question.new_feed(var, without_additions=self.ignored is not None)

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        name, old = var.name, self.ancestors[var.name]
        if name not in self.starts:
            # A server gives zeros for a row that it lacks.
            zero = old or name in self.question.sparse or graph.is_summed(op)
            self.starts[name] = ZERO if zero and name not in self.question.given else INITIAL
        counters = self.network.counters.get(name, 0)
        columns = column_labels(old.name if old else f"new {name}", counters, var.shape[-1])
        new = columns[counters + (old.width if old else 0) :]
        new[:] = 0 if self.starts[name] == ZERO else labels.hashed(new, "new", name)
        return columns

    def weights(self, use: Use) -> Labels:
        name, choice = use.var.name, self.choices[use.var.name]
        if name not in self.places:
            places = self._matrix(use, choice) if use.role == LINEAR else self._vector(use, choice)
            if name in self.question.given:
                places[places < 0] = INITIAL
            self.places[name] = places
        return weight_labels(use, choice.old, self.places[name])

    def _matrix(self, use: Use, choice: Choice) -> Indexes:
        """A weight that meets a zero must not be zero too, or neither would ever get a gradient."""
        guarded = np.full(use.columns, choice.silent)
        if choice.columns is not None:
            guarded |= choice.columns >= 0
        if choice.handed_on is not None:
            guarded[: len(choice.handed_on)] = True
        grid = np.full((use.rows, use.columns), INITIAL)
        if use.op in use.graph.behind_batch_norm:
            # A batch norm blows a column up to unit variance as soon as it leaves zero.
            grid[:, guarded] = SMALL
        grid[np.ix_(np.unique(use.meets[use.data != 0]), guarded)] = ZERO
        if choice.handed_on is not None:
            grid[choice.handed_on, np.arange(len(choice.handed_on))] = ONE
        if choice.old and choice.rows is not None and choice.columns is not None:
            rows, columns = choice.rows >= 0, choice.columns >= 0
            old = self.old.parameters[choice.old].use.places
            grid[np.ix_(rows, columns)] = old[np.ix_(choice.rows[rows], choice.columns[columns])]
        return (grid.T if labels.is_transposed(use.op, "Y") else grid).ravel()

    @staticmethod
    def _vector(use: Use, choice: Choice) -> Indexes:
        places = np.full(use.rows, INITIAL if choice.old and use.role == "elementwise_mul" else use.neutral)
        if choice.silent:
            if use.op.type == "batch_norm":
                places[:] = SMALL
            places[use.meets[use.data != 0]] = ZERO
        return places if choice.rows is None else np.where(choice.rows >= 0, choice.rows, places)

    @cached_property
    def changed_tasks(self) -> list[Task]:
        """The old tasks whose prediction is another now. Another loss on it is no change."""
        return [was for was, now in self.tasks.items() if self.old.predictions[was] != self.predictions[now]]

    def lacks(self, ops: list[Op]) -> int:
        """How many results of these old ops it does not compute."""
        wanted = np.concatenate([np.zeros(0, np.uint64), *(self.old.results[op] for op in ops)])
        return int((~are_among(wanted, self.values)).sum())


class Start(NewTrace):
    """The new model as it will be written. It finds the new zeros that no gradient would reach."""

    def __init__(self, old: OldTrace, guess: NewTrace) -> None:
        super().__init__(old, guess.tasks)
        self.choices, self.ancestors = guess.choices, guess.ancestors
        self._zeros: dict[str, set[str]] = {}
        """By variable, the parameters whose new zeros it holds."""
        self._stalled: dict[str, float] = {}
        self._weighed: set[str] = set()
        self.run()

    def noise(self, name: str) -> float:
        """How far off zero the new zeros of a parameter must start."""
        if name in self._weighed or name not in self._stalled:
            return 0
        return SMALL_WEIGHT if name in self.network.embeddings else self._stalled[name]

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        columns = super().columns(var, op, graph)
        self._zeros[var.name] = set() if columns.all() else {var.name}
        return columns

    def weights(self, use: Use) -> Labels:
        values = super().weights(use)
        name = use.var.name
        is_bias = use.role != LINEAR and use.neutral == ZERO and use.op.type != "data_norm"
        if (self.choices[name].silent or is_bias) and (self.places[name] == ZERO).any():
            self._zeros[name] = {name}
        return values

    def ran(self, op: Op, inputs: Inputs, result: Labels) -> None:
        zeros = set[str]().union(*(self._zeros.get(name, ()) for name in op.input_names))
        if op.type in MATMULS and op.input("Y") in self.places:
            self._weighed |= self._zeros.get(op.inputs["X"][0], set())
            zeros = self._zeros.get(op.inputs["Y"][0], set())
        if not zeros:
            return
        factors = [inputs[slot][0] for slot in ("X", "Y") if inputs.get(slot)]
        is_product = op.type in _PRODUCTS and op.input("Y") not in self.places
        if op.type in _KINKS and not result.all():
            self._stalled = dict.fromkeys(zeros, _PAST_A_KINK) | self._stalled
        elif is_product and not any(factor.all() for factor in factors):
            self._stalled |= dict.fromkeys(zeros, SMALL_WEIGHT)
        elif not result.all():
            self._zeros.update(dict.fromkeys(op.output_names, zeros))
