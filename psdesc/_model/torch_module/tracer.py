"""One run of a module, recorded through torch's function mode under the names of Paddle's operators."""

import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from psdesc._core.findings import Location
from psdesc._model.torch_module.placement import CPU, call_on, tensors_in
from psdesc._model.torch_module.user_code import calling_line
from psdesc._model.wiring import TORCH_CALL

_PARAMETERS = {f: inspect.signature(f).parameters for f in (functional.embedding, functional.embedding_bag)}
EMBEDDINGS = frozenset(_PARAMETERS)


class EmbeddingCall:
    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.options = dict(zip(_PARAMETERS[function], args, strict=False), **kwargs)
        self.is_bag = function is functional.embedding_bag
        self.ids: Tensor = self.options["input"]
        self.weight: Tensor = self.options["weight"]
        self.offsets: Tensor | None = self.options.get("offsets")
        self.sample_weights: Tensor | None = self.options.get("per_sample_weights")
        self.mode: str = self.options.get("mode", "mean")
        padding = self.options.get("padding_idx")
        self.padding: int | None = None if padding is None else padding % self.weight.shape[0]

    def flat_ids(self) -> Tensor:
        if not isinstance(self.ids, Tensor) or self.ids.dtype not in (torch.int64, torch.int32):
            given = getattr(self.ids, "dtype", type(self.ids).__name__)
            raise TypeError(f"an embedding takes a tensor of int64 or int32 ids, not {given}")
        return self.ids.reshape(-1).long()

    def result(self, rows: Tensor) -> Tensor:
        """`rows` has one row for each id."""
        ids, rows = self.ids, rows.to(self.weight.dtype)
        if not self.is_bag:
            if self.padding is not None:
                rows = rows.masked_fill((ids == self.padding).reshape(-1, 1), 0)
            else:
                # The module may write into the result.
                rows = rows.clone()
            return rows.view(*ids.shape, rows.shape[1])
        positions = torch.arange(len(rows), dtype=ids.dtype, device=rows.device).view(ids.shape)
        spare = None
        if self.padding is not None:
            # A mean leaves padding out of its count, so torch has to know where it is.
            spare = len(rows)
            positions = positions.masked_fill(ids == self.padding, spare)
            rows = functional.pad(rows, (0, 0, 0, 1))
        return functional.embedding_bag(
            positions,
            rows,
            self.offsets,
            mode=self.mode,
            per_sample_weights=self.sample_weights,
            include_last_offset=self.options.get("include_last_offset", False),
            padding_idx=spare,
        )


class Spelling(NamedTuple):
    op: str
    slots: Mapping[str, str] = {}
    """The op's input slot for each of torch's arguments, in order. Other tensors go to `X`."""
    attrs: Mapping[str, Any] = {}


def _each(
    names: str, op: str, attrs: Mapping[str, Any] | None = None, /, **slots: str
) -> dict[str, Spelling]:
    return dict.fromkeys(names.split(), Spelling(op, slots, attrs or {}))


KEEP_ORDER = frozenset(
    """view reshape squeeze unsqueeze flatten unflatten ravel contiguous clone detach to long int cpu
    cuda""".split()  # noqa: SIM905
)
"""Their result has the first argument's values, in the same order."""
TAKE_PARTS = frozenset("getitem unbind split chunk tensor_split select narrow".split())  # noqa: SIM905
READ_NO_VALUES = frozenset(
    """zeros_like ones_like empty_like full_like rand_like randn_like new_zeros new_ones new_empty new_full
    new_tensor""".split()  # noqa: SIM905
)
LIKE_ANOTHER = frozenset("to type_as view_as reshape_as expand_as".split())  # noqa: SIM905
"""They read the values of the first argument only."""

_BINARY = {"input": "X", "other": "Y"}
_SPELLINGS = {
    **_each(" ".join(KEEP_ORDER | TAKE_PARTS), "assign"),
    **_each("expand expand_as repeat tile t T transpose permute view_as reshape_as flip roll data", "assign"),
    **_each("float double half bool type type_as", "cast"),
    **_each("cat concat concatenate stack hstack column_stack", "concat"),
    **_each("where", "where", condition="Condition", input="X", other="Y"),
    **_each("clamp clip clamp_min clamp_max", "clip"),
    **_each("add radd iadd", "elementwise_add", **_BINARY),
    **_each("sub rsub isub", "elementwise_sub", **_BINARY),
    **_each("mul rmul imul", "elementwise_mul", **_BINARY),
    **_each("div truediv itruediv", "elementwise_div", **_BINARY),
    **_each("remainder mod fmod", "elementwise_mod", **_BINARY),
    **_each("gather", "gather", input="X", dim="", index="Index"),
    **_each("index_select", "gather", input="X", dim="", index="Index"),
    **_each("one_hot", "one_hot_v2", tensor="X", num_classes=""),
    **_each("log_sigmoid", "logsigmoid"),
    **{name: Spelling(name) for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal")},
    **{name: Spelling(name) for name in ("sigmoid", "softmax", "log_softmax")},
    **_each("binary_cross_entropy", "bce_loss", input="X", target="Label", weight="pos_weight"),
    **_each(
        "binary_cross_entropy_with_logits",
        "sigmoid_cross_entropy_with_logits",
        input="X",
        target="Label",
        weight="pos_weight",
    ),
    **_each(
        "cross_entropy",
        "softmax_with_cross_entropy",
        {"axis": 1, "soft_label": True},
        input="Logits",
        target="Label",
    ),
    **_each("nll_loss", "nll_loss", input="X", target="Label"),
    **_each("kl_div", "kldiv_loss", input="X", target="Target"),
    **_each("mse_loss l1_loss smooth_l1_loss huber_loss", "huber_loss", input="X", target="Y"),
    **_each("continuous_value_model", "cvm", rows="X", show_click="CVM", use_cvm=""),
    **_each(
        "normalize_by_sums",
        "data_norm",
        x="X",
        size="BatchSize",
        total="BatchSum",
        squares="BatchSquareSum",
        epsilon="",
        summary_decay_rate="",
    ),
}
ATTRIBUTES = {"dim": "axis", "num_classes": "depth"}
"""Of the arguments without a slot, those that Paddle calls something else."""


def spelling(name: str) -> Spelling:
    """Any other function keeps its own name, set apart so that no rule takes it for Paddle's."""
    return _SPELLINGS.get(name) or Spelling(f"torch.{name}")


_SPELT_OUT = 4096
"""The most values of a constant that are kept."""
_BARE_READS = ("data", "detach")


@dataclass(eq=False)
class Value:
    """A tensor, between two writes to it."""

    tensor: Tensor
    step: "Step | None" = None
    """None for what the run started from, and for constants."""
    same_as: "Value | None" = None
    """An earlier value with the same numbers in the same order."""

    @property
    def origin(self) -> "Value":
        return self.same_as or self

    def sources(self) -> Iterator["Value"]:
        """What it was computed from, nearest first, itself included."""
        pending, seen = [self], {self}
        for value in pending:
            yield value
            earlier = [v for values in value.step.inputs.values() for v in values] if value.step else []
            pending += [v for v in dict.fromkeys(earlier) if v not in seen]
            seen.update(earlier)


@dataclass(eq=False)
class Step:
    op: str
    inputs: dict[str, list[Value]]
    attrs: dict[str, Any]
    at: Location | None
    outputs: list[Value] = field(default_factory=list)
    embedding: EmbeddingCall | None = None
    """For a lookup, whose output is then the fetched rows."""


def _arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """As text that is the same in each run. A tensor shows only as a place."""

    def shown(value: object) -> str:
        if isinstance(value, tuple | list):
            return f"({', '.join(map(shown, value))})"
        if isinstance(value, slice):
            return ":".join(map(shown, (value.start, value.stop, value.step)))
        if isinstance(value, numbers.Number | str | range | torch.dtype | None):
            return str(value)
        return "_" if isinstance(value, Tensor) else type(value).__name__

    return shown([*args, *sorted(kwargs.items())])


class Tracer(TorchFunctionMode):
    """Lookups in `weights` never touch the weight: they get made-up rows, so a table can be of any size."""

    def __init__(self, weights: Sequence[Tensor], tables: Mapping[int, str]) -> None:
        """`tables` names the sparse tables' weights, by `id`."""
        super().__init__()
        self.steps: list[Step] = []
        self._values: dict[int, Value] = {}
        self._weights = {id(weight) for weight in weights}
        self._tables = tables

    def value(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            self._values[id(tensor)] = Value(tensor)
        return self._values[id(tensor)]

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in EMBEDDINGS and id((call := EmbeddingCall(func, args, kwargs)).weight) in self._weights:
            return self._look_up(call)
        name = getattr(func, "__name__", "call")
        if name == "__get__":
            name = getattr(getattr(func, "__self__", None), "__name__", name)
        name = name.strip("_")
        read = list(tensors_in([*args, *kwargs.values()]))
        if name in READ_NO_VALUES or any(map(is_lazy, read)):
            read = []
        elif name in LIKE_ANOTHER:
            read = read[:1]
        self._refuse_whole_tables(func, name, read)
        result = call_on(CPU, func, args, kwargs)
        written = list(tensors_in(args[0] if name == "setitem" else result))
        unchanged = name in KEEP_ORDER and read and written and written[0] is read[0]
        if read and written and not unchanged:
            self._record(name, args, kwargs, read, written)
        return result

    def _refuse_whole_tables(self, func: Callable[..., Any], name: str, read: Sequence[Tensor]) -> None:
        """Before the call, which might need memory for every row."""
        describes = func.__name__ == "__get__" and name not in ("T", "mT", *_BARE_READS)
        if describes or name in ("size", "dim", "numel", "len", "hash", "repr", "is_floating_point"):
            return
        if table := next((self._tables[id(t)] for t in read if id(t) in self._tables), None):
            raise WholeTableError(name, table)

    def _record(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        read: Sequence[Tensor],
        written: Sequence[Tensor],
    ) -> None:
        op, slots, attrs = spelling(name)
        whole = len(written) == 1 and written[0].numel() == read[0].numel()
        keeps_order = whole and len(read) == 1 and name in KEEP_ORDER | TAKE_PARTS
        # A new shape shows in the result, and its arguments may hold the size of the example batch.
        call = "reshape" if keeps_order or name == "expand" else f"{name}{_arguments(args, kwargs)}"
        attrs = {**attrs, TORCH_CALL: call}
        if name == "getitem" and len(read) > 1 and read[1].dtype != torch.bool:
            op, slots = "gather", {"input": "X", "index": "Index"}
            picks = args[1] if isinstance(args[1], tuple) else (args[1],)
            # Of several index tensors, the first is mostly a range over the batch.
            attrs["axis"] = max(axis for axis, pick in enumerate(picks) if isinstance(pick, Tensor | list))
        given = {**dict(zip(slots, args, strict=False)), **kwargs}
        inputs: dict[str, list[Value]] = {}
        placed: set[int] = set()
        for argument, slot in slots.items():
            item = given.get(argument)
            if isinstance(item, bool | int | float) and not slot:
                attrs[ATTRIBUTES.get(argument, argument)] = item
            elif isinstance(item, int | float):
                inputs[slot] = [Value(torch.tensor(float(item), dtype=torch.float64))]
            elif slot and (tensors := list(tensors_in(item))):
                inputs[slot] = [self.value(tensor) for tensor in tensors]
                placed.update(map(id, tensors))
        if others := [self.value(tensor) for tensor in read if id(tensor) not in placed]:
            inputs["Other" if slots else "X"] = others
        first = self.value(read[0])
        if op == "assign" and written[0].dtype not in (read[0].dtype, torch.int64):
            op, name = "cast", ""
        outputs = self._step(Step(op, inputs, attrs, calling_line()), written)
        if keeps_order and op == "assign":
            outputs[0].same_as = first.origin

    def _step(self, step: Step, written: Sequence[Tensor]) -> list[Value]:
        step.outputs = [Value(tensor, step) for tensor in written]
        self._values.update({id(value.tensor): value for value in step.outputs})
        self.steps.append(step)
        return step.outputs

    def _look_up(self, call: EmbeddingCall) -> Tensor:
        at, count = calling_line(), len(call.flat_ids())
        # Small and positive, so that they are valid as show and click too.
        rows = (0.1 * torch.rand(count, call.weight.shape[1])).requires_grad_(call.weight.requires_grad)
        inputs = {"W": [self.value(call.weight)], "Ids": [self.value(call.ids)]}
        fetched = self._step(Step("lookup_table", inputs, {}, at, embedding=call), [rows])
        result = call.result(rows.to(call.ids.device))
        if call.sample_weights is not None:
            factors = {"X": fetched, "Y": [self.value(call.sample_weights)]}
            fetched = self._step(Step("elementwise_mul", factors, {}, at), [rows.detach()])
        if call.offsets is None:
            kind, attrs = ("reduce_sum", {TORCH_CALL: call.mode}) if call.is_bag else ("assign", {})
            self._step(Step(kind, {"X": fetched}, attrs, at), [result])
        else:
            bags = {"X": fetched, "Offsets": [self.value(call.offsets)]}
            kind = {"mean": "AVERAGE"}.get(call.mode, call.mode.upper())
            self._step(Step("sequence_pool", bags, {"pooltype": kind}, at), [result])
        return result


class WholeTableError(Exception):
    """The arguments are the function, and the table that it reads."""


def constant_values(tensor: Tensor) -> list[float]:
    small = tensor.layout == torch.strided and not tensor.is_meta and tensor.numel() <= _SPELT_OUT
    return tensor.detach().reshape(-1).tolist() if small else []
