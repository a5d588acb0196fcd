"""Which variables of a program are its predictions, and which labels they are trained on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from psdesc._model.graph import AUTOGRAD, Op, needed_for
from psdesc._model.model import Program

Scale = Literal["value", "logit", "classes", "class logits", "class logarithms"]
"""What a variable holds. A value is given as it is, and the others as probabilities."""

_LOSSES: dict[str, tuple[str, str, Scale]] = {
    "log_loss": ("Predicted", "Labels", "value"),
    "bce_loss": ("X", "Label", "value"),
    "huber_loss": ("X", "Y", "value"),
    "sigmoid_cross_entropy_with_logits": ("X", "Label", "logit"),
    "cross_entropy": ("X", "Label", "classes"),
    "cross_entropy2": ("X", "Label", "classes"),
    "softmax_with_cross_entropy": ("Logits", "Label", "class logits"),
    "nll_loss": ("X", "Label", "class logarithms"),
    "kldiv_loss": ("X", "Target", "class logarithms"),
}
"""The input that holds the prediction, and the one that holds the label."""
_LAST_ACTIVATIONS: dict[str, Scale] = {
    "sigmoid": "logit",
    "logsigmoid": "logit",
    "softmax": "class logits",
    "log_softmax": "class logits",
}
_DIFFERENCE = "elementwise_sub"
READ_PREDICTIONS = frozenset({*_LOSSES, *_LAST_ACTIVATIONS, _DIFFERENCE})


class Prediction(NamedTuple):
    """What a loss compares with a label."""

    loss: str
    variable: str
    scale: Scale
    label: str
    label_feeds: frozenset[str]
    reads: frozenset[str]
    """The variables that it is computed from."""

    @property
    def name(self) -> str:
        return "+".join(sorted(self.label_feeds))

    def values(self, watched: Mapping[str, Tensor], count: int) -> tuple[Tensor, Tensor] | None:
        """The predictions and the labels, with a row for each example. None if they have other rows.

        Of two classes, only the second is given.
        """
        held, label = watched.get(self.variable), watched.get(self.label)
        if held is None or label is None or held.shape[:1] != (count,) or label.shape[:1] != (count,):
            return None
        held = held.float()
        if self.scale == "logit":
            held = held.sigmoid()
        elif self.scale == "class logits":
            held = held.softmax(-1)
        elif self.scale == "class logarithms":
            held = held.exp()
        held, label = held.reshape(count, -1), label.reshape(count, -1).float()
        if self.scale not in ("value", "logit") and held.shape[1] == 2:
            return held[:, 1:], label[:, -1:]
        return held, label


def predictions_of(program: Program) -> list[Prediction]:
    """By loss, in running order. A loss that is written by hand is told by its last activation."""
    return [each for loss in program.losses for each in _Loss(program, loss).predictions()]


class _Loss:
    def __init__(self, program: Program, name: str) -> None:
        self._program, self._name = program, name
        needed = needed_for(program.blocks, [name]).ops
        self._ops = [op for op in program.forward_ops if op in needed and op.type != AUTOGRAD]
        self._weights = {name for name, var in program.variables.items() if var.is_parameter}
        self._learned = set(self._weights)
        self._feeds = {var.name: frozenset([var.name]) for var in program.fed_variables}
        for op in self._ops:
            if not self._learned.isdisjoint(op.input_names):
                self._learned.update(op.output_names)
            feeds = frozenset[str]().union(*(self._feeds.get(name, ()) for name in op.input_names))
            self._feeds.update(dict.fromkeys(op.output_names, feeds))

    def predictions(self) -> list[Prediction]:
        found: list[Prediction] = []
        for candidates in (self._of_loss_ops(), self._of_activations(), self._of_differences()):
            known = list(found)
            for variable, scale, label in candidates:
                if variable in self._learned and self._is_fed(label):
                    reads = frozenset(needed_for(self._program.blocks, [variable]).names)
                    new = Prediction(self._name, variable, scale, label, self._feeds[label], reads)
                    found += [] if any(self._are_one(new, each) for each in known) else [new]
        return list({(each.variable, each.label_feeds): each for each in found}.values())

    def _are_one(self, one: Prediction, other: Prediction) -> bool:
        """A focal weight and its like come from a prediction that is known already."""
        is_derived = self._logit(one.variable) in other.reads or self._logit(other.variable) in one.reads
        return is_derived and one.label_feeds == other.label_feeds

    def _logit(self, name: str) -> str:
        """What a last activation made the variable of, or else itself."""
        writer = self._writer(name)
        return (writer.input("X") or name) if writer and writer.type in _LAST_ACTIVATIONS else name

    def _writer(self, name: str) -> Op | None:
        return next((op for op in self._ops if name in op.output_names), None)

    def _is_fed(self, name: str) -> bool:
        return name not in self._learned and bool(self._feeds.get(name))

    def _of_loss_ops(self) -> Iterator[tuple[str, Scale, str]]:
        for op in self._ops:
            if op.type in _LOSSES:
                prediction, label, scale = _LOSSES[op.type]
                if not op.attrs.get("use_softmax", True):
                    scale = "classes"
                yield op.input(prediction) or "", scale, op.input(label) or ""

    def _of_activations(self) -> Iterator[tuple[str, Scale, str]]:
        for op in self._ops:
            if op.type in _LAST_ACTIVATIONS and not self._is_negation(op.input("X") or ""):
                fed = (name for later in self._formula_after(op) for name in later.input_names)
                feeds = self._feeds.get(next(filter(self._is_fed, fed), ""), frozenset())
                if len(feeds) == 1:
                    yield op.input("X") or "", _LAST_ACTIVATIONS[op.type], min(feeds)

    def _is_negation(self, name: str) -> bool:
        """As in `logsigmoid(-logit)`, the term of the examples without a click."""
        writer = self._writer(name)
        return bool(writer and (writer.type == "torch.neg" or writer.attrs.get("scale", 1) < 0))

    def _of_differences(self) -> Iterator[tuple[str, Scale, str]]:
        for op in self._ops:
            if op.type == _DIFFERENCE and self._formula_after(op):
                x, y = op.input("X") or "", op.input("Y") or ""
                yield from ((x, "value", y), (y, "value", x))

    def _formula_after(self, op: Op) -> Sequence[Op]:
        """The ops between `op` and the loss; none if a layer or a loss op is among them."""
        reached, later = set(op.output_names), []
        for each in self._ops[self._ops.index(op) + 1 :]:
            if not reached.isdisjoint(each.input_names):
                if each.type in _LOSSES or not self._weights.isdisjoint(each.input_names):
                    return ()
                reached.update(each.output_names)
                later.append(each)
        return later
