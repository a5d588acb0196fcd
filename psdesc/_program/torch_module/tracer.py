"""One run of a module, recorded through torch's function mode."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from psdesc._base.findings import Location
from psdesc._program.torch_module import vocabulary
from psdesc._program.torch_module.embeddings import EMBEDDINGS, EmbeddingCall
from psdesc._program.torch_module.user_code import calling_line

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


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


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
        if name in vocabulary.READ_NO_VALUES or any(map(is_lazy, read)):
            read = []
        elif name in vocabulary.LIKE_ANOTHER:
            read = read[:1]
        self._refuse_whole_tables(func, name, read)
        result = func(*args, **kwargs)
        written = list(tensors_in(args[0] if name == "setitem" else result))
        unchanged = name in vocabulary.KEEP_ORDER and read and written and written[0] is read[0]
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
        op, slots, attrs = vocabulary.spelling(name)
        attrs = dict(attrs)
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
                attrs[vocabulary.ATTRIBUTES.get(argument, argument)] = item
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
        whole = len(written) == 1 and written[0].numel() == read[0].numel()
        if whole and len(read) == 1 and name in vocabulary.KEEP_ORDER | vocabulary.TAKE_PARTS:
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
            self._step(Step("reduce_sum" if call.is_bag else "assign", {"X": fetched}, {}, at), [result])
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
