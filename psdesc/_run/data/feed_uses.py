"""What each feed means, told from the operators that read it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from psdesc._core.catalog.differentiation import passes_gradient
from psdesc._core.catalog.ops import COUNTER_READERS, LOOKUPS, show_click_names
from psdesc._core.catalog.workers import TAG_VARIABLE
from psdesc._model.graph import AUTOGRAD, Op, Variable, forward_ops, spelt_out_values
from psdesc._model.model import Program

Kind = Literal[
    "show_click", "show", "binary", "sign", "class", "distribution",
    "ids", "length", "tag", "target", "mask", "positive", "feature",
]  # fmt: skip
KINDS: tuple[Kind, ...] = get_args(Kind)
"""A feed with several uses is of the first kind that fits, since those values suit the later uses too."""

_KEEP_VALUES = frozenset(
    """assign cast concat expand expand_v2 expand_as_v2 flatten flatten2 flatten_contiguous_range flip
    label_smooth lod_reset masked_select reduce_max reduce_min reshape reshape2 sequence_concat
    sequence_expand sequence_expand_as sequence_pad sequence_reshape sequence_unpad share_data slice split
    squeeze squeeze2 stack strided_slice tile transpose transpose2 unbind unsqueeze unsqueeze2 unstack
    gather gather_nd index_select index_sample take_along_axis where""".split()  # noqa: SIM905
)
_BINARY_LOSSES = ("log_loss", "bce_loss", "sigmoid_cross_entropy_with_logits", "auc")
_CLASS_LOSSES = ("softmax_with_cross_entropy", "cross_entropy", "cross_entropy2", "nll_loss")
_LOGARITHMS = ("log", "logsigmoid", "log_softmax")
_NEED_POSITIVE = ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "pow", "elementwise_pow")
_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
_LABEL_NAME = re.compile(r"(^|[_.])(labels?|clicks?|clicked|clk|ctr|cvr)(_?\d+)?$|^labels?_", re.IGNORECASE)


@dataclass
class FeedUse:
    kinds: set[Kind] = field(default_factory=set)
    limit: int | None = None
    """Values lie below this, wherever they are used."""
    hashed_limit: int | None = None
    """The declared rows of tables that, on a server, take any 64-bit id."""
    computed: bool = False
    """Whether the ids pass through arithmetic or a cast, which a large one would not survive."""
    padding: set[int] = field(default_factory=set)
    tags: list[int] = field(default_factory=list)
    """Values that between them take every branch."""
    examples: Sequence[float] = ()
    """Of a PyTorch model: the values in its example input."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """Of a numeric feature."""

    @property
    def kind(self) -> Kind:
        return min(self.kinds, key=KINDS.index, default="feature")

    def confine(self, low: float, high: float) -> None:
        self.bounds = max(low, self.bounds[0]), min(high, self.bounds[1])

    def add(self, kind: Kind, limit: int | None = None) -> None:
        self.kinds.add(kind)
        if limit is not None and limit > 0:
            self.limit = min(limit, self.limit or limit)


def feed_uses(program: Program, feeds: Sequence[Variable]) -> dict[str, FeedUse]:
    graph = _Graph(program)
    uses = {var.name: FeedUse() for var in feeds}
    for argument in program.module.arguments if program.module else ():
        if len(argument.feeds) == 1 and not argument.bounds and argument.feeds[0] in uses:
            uses[argument.feeds[0]].examples = argument.examples
    for name, kind in graph.counters():
        if name in uses:
            uses[name].add(kind)
    for var in feeds:
        use = uses[var.name]
        graph.follow(var, use)
        # Names decide only what the operators leave open: a PSLib worker reads `click` by name.
        if var.name == "show" and not use.kinds:
            use.add("show")
        elif _LABEL_NAME.search(var.name) and use.kinds <= {"tag", "positive"}:
            use.add("binary")
        elif var.dtype == "bool" or "mask" in var.name.lower():
            use.add("mask")
        elif use.examples and use.kinds <= {"positive"} and var.name not in graph.into_layers:
            # What only the loss reads is most likely its label, in a formula of the user's own.
            if set(use.examples) <= {0, 1} and "weight" not in var.name.lower():
                use.add("binary")
            elif set(use.examples) == {-1, 1}:
                use.add("sign")
    return uses


def _is_signal(op: Op, slot: str) -> bool:
    """Whether the op's output carries this input on, as opposed to being steered or judged by it."""
    return passes_gradient(op.type, slot) or op.type in ("one_hot_v2", "share_data")


class _Graph:
    def __init__(self, program: Program) -> None:
        self.variables = program.variables
        self.tables = program.lookups_by_table
        every_op = list(forward_ops(program.blocks))
        self.ops = [op for op in every_op if "sub_block" not in op.attrs and op.type != AUTOGRAD]
        self.writer = {name: op for op in reversed(self.ops) for name in op.output_names}
        self.readers: dict[str, list[tuple[Op, str]]] = {}
        parameters = {name for name, var in self.variables.items() if var.is_parameter}
        self.learned = set(parameters)
        for op in self.ops:
            for slot, names in op.inputs.items():
                for name in names:
                    self.readers.setdefault(name, []).append((op, slot))
            if not self.learned.isdisjoint(op.input_names):
                self.learned.update(op.output_names)
        self.into_layers: set[str] = set()
        self.into_branches = {name for op in every_op for name in op.inputs.get("Cond", ())}
        for op in reversed(self.ops):
            if not (parameters.isdisjoint(op.input_names) and self.into_layers.isdisjoint(op.output_names)):
                inputs = (names for slot, names in op.inputs.items() if _is_signal(op, slot))
                self.into_layers.update(*inputs)
            if not self.into_branches.isdisjoint(op.output_names):
                self.into_branches.update(op.input_names)

    def counters(self) -> Iterator[tuple[str, Kind]]:
        """The variables that end up as a table's show and click."""
        for op in self.ops:
            columns: list[str] = []
            counted = show_click_names(op.attrs.get("entry", "")) if op.type in LOOKUPS else []
            if op.type in COUNTER_READERS:
                columns = self._columns(op.input("CVM") or "")
            elif counted:
                columns = [column for name in counted for column in self._columns(name)]
            elif op.type in LOOKUPS and (click := op.attrs.get("CtrLabelName")):
                yield click, "binary"
            if len(columns) == 1:
                yield columns[0], "show_click"
            elif len(columns) == 2:
                yield from ((columns[0], "show"), (columns[1], "binary"))

    def _columns(self, name: str, depth: int = 16) -> list[str]:
        op = self.writer.get(name)
        if op is None or op.type not in _KEEP_VALUES or "X" not in op.inputs or not depth:
            return [name]
        return [column for source in op.inputs["X"] for column in self._columns(source, depth - 1)]

    def follow(self, feed: Variable, use: FeedUse) -> None:
        """Through the ops that only move the feed's values about, to those that give them a meaning."""
        # Each variable comes with what the feed's values have been multiplied by on the way, and had added.
        pending, seen = [(feed.name, 1.0, 0.0)], {feed.name}
        while pending:
            name, gain, offset = pending.pop()
            for op, slot in self.readers.get(name, ()):
                if step := self._linear(op, slot):
                    use.computed |= op.type == "cast" or op.type not in _KEEP_VALUES
                    after = gain * step[0], offset * step[0] + step[1]
                    pending += [(out, *after) for out in op.output_names if out not in seen]
                    seen.update(op.output_names)
                elif op.type in LOOKUPS and "float" in feed.dtype and abs(gain) > 1:
                    # The model buckets a numeric feature itself.
                    last = (self._size(op.input("W"), 0) or 1) - 1
                    use.confine(*sorted((-offset / gain, (last - offset) / gain)))
                else:
                    self._note(feed, use, op, slot, max(0, int(offset)))

    def _linear(self, op: Op, slot: str) -> tuple[float, float] | None:
        """What `op` multiplies its input by, and the most that it adds; None if it does more."""
        if op.type in _KEEP_VALUES:
            return (1, 0) if slot in ("X", "Input") or (op.type, slot) == ("where", "Y") else None
        if op.type in ("elementwise_mod", "clip") and slot == "X":
            return 1, 0
        if op.type == "scale":
            return op.attrs.get("scale", 1), op.attrs.get("bias", 0)
        if op.type in ("elementwise_add", "elementwise_sub") and (known := self._constants(op, slot)):
            return 1, max(known) if op.type == "elementwise_add" else 0
        return None

    def _other(self, op: Op, slot: str) -> str:
        return op.input("Y" if slot == "X" else "X") or ""

    def _constants(self, op: Op, slot: str) -> list[float]:
        """The values of a binary op's other operand, if the program spells them out."""
        source = self.writer.get(self._columns(self._other(op, slot))[0])
        if source is None or source.type not in ("fill_constant", "fill_any_like", "assign_value"):
            return []
        values = spelt_out_values(source) or [source.attrs.get("value", 0)]
        return [value for value in values if isinstance(value, int | float) and abs(value) < 2**62]

    def _size(self, name: str | None, axis: int) -> int | None:
        shape = self.variables[name].shape if name in self.variables else ()
        return shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None

    def _comes_from(self, name: str, op_types: Sequence[str]) -> bool:
        for _ in range(4):
            if (op := self.writer.get(name)) is None:
                return False
            if op.type in op_types:
                return True
            if op.type not in _KEEP_VALUES and op.type not in ("scale", "clip"):
                return False
            name = op.input("X") or op.input("Input") or ""
        return False

    def _note(self, feed: Variable, use: FeedUse, op: Op, slot: str, offset: int) -> None:
        kind, attr, whole = op.type, op.attrs.get, "float" not in feed.dtype
        is_input = feed.name in self.into_layers
        if kind in LOOKUPS:
            rows = max(1, (self._size(op.input("W"), 0) or 1) - offset)
            use.padding.add(attr("padding_idx", -1))
            if attr("is_distributed") and kind != "lookup_table_v2" and op.input("W") in self.tables:
                use.add("ids")
                use.hashed_limit = min(rows, use.hashed_limit or rows)
            else:
                use.add("ids", rows)
        elif slot in ("Label", "Labels") and kind in _BINARY_LOSSES:
            use.add("binary")
        elif slot == "Label" and kind in _CLASS_LOSSES:
            classes = self._size(
                op.input("Logits") or op.input("X"), attr("axis", 1 if kind == "nll_loss" else -1)
            )
            use.add("distribution" if attr("soft_label") and not whole else "class", classes)
        elif slot == "Target" and kind == "kldiv_loss":
            use.add("distribution")
        elif slot == "X" and kind == "one_hot_v2":
            use.add("ids" if is_input else "class", attr("depth", 2))
        elif slot == "Index":
            axis = 1 if kind == "index_sample" else attr("axis", attr("dim", attr("Axis", 0)))
            size = self._size(op.input("X") or op.input("Input"), axis) or -1
            # Along an axis of unknown size only the first position is sure to exist.
            use.add("ids", max(1, size - offset))
        elif (kind, slot) in (
            ("sequence_mask", "X"),
            ("sequence_unpad", "Length"),
            ("rnn", "SequenceLength"),
        ):
            longest = {
                "rnn": self._size(op.input("Input"), 0),
                "sequence_unpad": self._size(op.input("X"), 1),
            }
            limit = longest.get(kind, attr("maxlen")) or -1
            use.add("length", limit + 1 if limit > 0 else None)
        elif kind in _COMPARISONS and not self.into_branches.isdisjoint(op.output_names):
            # Against another feed, which is most likely a label, 0 and 1 go both ways.
            usual = [0, 1] if feed.name == TAG_VARIABLE else []
            for value in self._constants(op, slot)[:1] or usual:
                near = (0,) if kind in ("equal", "not_equal") else (-1, 0, 1)
                use.tags += [int(value) + step for step in near if int(value) + step not in use.tags]
                use.add("tag")
        elif kind in ("elementwise_sub", "huber_loss") and self._other(op, slot) in self.learned:
            if not is_input:
                is_share = whole or self._comes_from(self._other(op, slot), ("sigmoid", "softmax"))
                use.add("binary" if is_share else "target")
        elif kind == "elementwise_mul" and not is_input and self._other(op, slot) in self.learned:
            if not self._comes_from(self._other(op, slot), _LOGARITHMS):
                use.add("positive")
            else:
                use.add(
                    "distribution" if self._comes_from(self._other(op, slot), ("log_softmax",)) else "binary"
                )
        elif kind in _NEED_POSITIVE or (kind, slot) == ("elementwise_div", "Y") or slot == "pos_weight":
            use.add("positive")
