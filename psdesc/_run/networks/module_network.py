"""A PyTorch module, run as it is, with the rows of its sparse tables fetched from the servers."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from psdesc._core.errors import cannot_run
from psdesc._model.graph import Op
from psdesc._model.model import Lookup, Program
from psdesc._model.torch_module.placement import arguments_on, call_on
from psdesc._model.torch_module.runnable import (
    Runnable,
    Stateless,
    in_training_mode,
    placeholder,
    scalars_in,
)
from psdesc._model.torch_module.tracer import EMBEDDINGS, EmbeddingCall, spelling
from psdesc._model.torch_module.user_code import explain, line_of
from psdesc._run.job import check_size
from psdesc._run.networks.network import Feed, FetchRows, TorchNetwork, device_of
from psdesc._run.networks.node import CPU
from psdesc._run.networks.ops.tables import RowRequest, local_rows, require_rows
from psdesc._run.networks.predictions import READ_PREDICTIONS
from psdesc._run.networks.start_values import drawn_value


class ModuleNetwork(TorchNetwork):
    def __init__(
        self,
        program: Program,
        served: Mapping[str, str],
        skip_ops: Sequence[str],
        watch: Collection[str],
        training: bool,
    ) -> None:
        super().__init__(program, served, skip_ops, watch, training)
        self._runnable: Runnable = program.module
        self._module = self._runnable.live()[0]
        self._stateless = Stateless(self._module)
        self._torch_names = {name: name for name in self._runnable.state} | dict(self._runnable.tables)
        written = {name for op in program.forward_ops for name in op.output_names}
        held = {var.name for var in self.state} | written
        self._held = [
            var
            for name, var in program.variables.items()
            if name in held and var.persistable and "float" in var.dtype
        ]
        self._updated = [var.name for var in self._held if var.name in written]
        self._fed_lookups = [
            lookup
            for lookup in program.lookups
            if lookup.table in self._served and program.variables[lookup.ids].is_feed
        ]
        self._watched_calls = {
            kind: [op for op in program.forward_ops if op.type == kind]
            for kind in {op.type for op in program.forward_ops if set(op.input_names) & set(self._watch)}
            if kind in READ_PREDICTIONS
        }
        self._rest: dict[torch.device, dict[str, Tensor]] = {}
        self._in_order = True
        """Until the module is seen to look up in another order than it did on the example."""

    def initial_values(self, seed: int, without: Collection[str] = ()) -> dict[str, Tensor]:
        """The module's own values, whatever the seed; only what it left on `meta` is drawn."""
        held = [var for var in self._held if var.name not in without]
        check_size(self._program, held)
        return {var.name: self._start(var.name, seed).float().reshape(var.shape) for var in held}

    def _start(self, name: str, seed: int) -> Tensor:
        own = self._runnable.state[self._torch_names[name]]
        return drawn_value(self._program, self._program.variables[name], seed) if own.is_meta else own.clone()

    def _rest_on(self, device: torch.device) -> dict[str, Tensor]:
        """The state that the engine does not hold: served tables, counters, and what no loss reads."""
        if device not in self._rest:
            held = {self._torch_names[var.name] for var in self._held}
            self._rest[device] = {
                name: placeholder(own, device) if own.is_meta else own.to(device, copy=True)
                for name, own in self._runnable.state.items()
                if name not in held
            }
        return self._rest[device]

    def losses(
        self,
        feeds: Mapping[str, Feed],
        values: dict[str, Tensor],
        fetch_rows: FetchRows,
        *,
        measuring: bool = False,
    ) -> list[Tensor]:
        device, own = device_of(feeds, values), self._runnable.state
        state = dict(self._rest_on(device))
        for var in self._held:
            name, value = self._torch_names[var.name], values[var.name]
            if value.shape != own[name].shape or value.dtype != own[name].dtype:
                value = value.view(own[name].shape).to(own[name].dtype)
            state[name] = value.detach() if var.stop_gradient else value
        for name in self._updated:
            # The backward pass may need the value that is overwritten below.
            state[name] = state[name].clone()
        tables = {id(state[name]): table for table, name in self._runnable.tables.items()}
        serving = _Serving(self._program, tables, self._served, fetch_rows, device, in_order=self._in_order)
        serving.prefetch([(lookup, feeds[lookup.ids].values.reshape(-1)) for lookup in self._fed_lookups])
        call, arguments = self._runnable.call_with(feeds), _Arguments(self._watched_calls)
        try:
            with (
                _seeded(getattr(feeds, "seed", 0), device),
                in_training_mode(self._module) if self._training else _in_evaluation_mode(self._module),
                serving,
                arguments if self._watched_calls else contextlib.nullcontext(),
            ):
                result = self._stateless(state, call)
            require_rows(serving.local_lookups)
            scalars = scalars_in(result)
            losses = [scalars[self._runnable.losses[name]].sum() for name in self._program.losses]
            losses = [loss.to(device, torch.float32) for loss in losses]
        except Exception as error:
            if error is serving.failure:
                raise
            cause, at = explain(error, line_of(self._module.forward, self._program.file))
            fix = "Let `forward` take any batch size, or give `--data` with samples that suit the model."
            fix += "" if device == CPU else " If it runs only on a CPU, use `--device cpu`."
            raise cannot_run(f"The module failed on a batch: {cause}", at, fix=fix) from error
        if not serving.gave_the_right_rows():
            self._in_order = False
            return self.losses(feeds, values, fetch_rows, measuring=measuring)
        if not measuring:
            with torch.no_grad():
                for name in self._updated:
                    values[name].copy_(state[name].reshape(values[name].shape))
        if self._watch:
            known = {**values, **{name: feed.values for name, feed in feeds.items()}, **serving.rows}
            known.update(arguments.seen)
            known.update(zip(self._program.losses, losses, strict=True))
            self.watched = {name: known[name].to(device) for name in self._watch if name in known}
        return losses


@contextlib.contextmanager
def _in_evaluation_mode(module: torch.nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


class _Arguments(TorchFunctionMode):
    """Keeps the tensors that some calls get. The n-th call of a kind is the program's n-th op of it."""

    def __init__(self, ops: Mapping[str, Sequence[Op]]) -> None:
        super().__init__()
        self._ops, self._calls = ops, Counter[str]()
        self.seen: dict[str, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kind, slots, _ = spelling(getattr(func, "__name__", "").strip("_"))
        if self._calls[kind] < len(self._ops.get(kind, ())):
            op, slots = self._ops[kind][self._calls[kind]], slots or {"input": "X"}
            self._calls[kind] += 1
            given = dict(zip(slots, args, strict=False), **kwargs or {})
            for argument, slot in slots.items():
                if (name := op.input(slot)) and isinstance(value := given.get(argument), Tensor):
                    self.seen[name] = value.clone()
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Dropout depends on the batch alone, so a resumed run draws what the unbroken one drew."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


class _Serving(TorchFunctionMode):
    """For one call of the module."""

    def __init__(
        self,
        program: Program,
        tables: Mapping[int, str],
        served: Collection[str],
        fetch_rows: FetchRows,
        device: torch.device,
        *,
        in_order: bool,
    ) -> None:
        """`in_order` hands out prefetched rows in turn: to compare ids is to wait for a GPU."""
        super().__init__()
        self._device, self._in_order = device, in_order
        self._handed_out: list[tuple[Tensor, Tensor]] = []
        """The ids that were prefetched, and those that the module asked for."""
        self.failure: Exception | None = None
        """What the engine's `fetch_rows` raised, which is not the module's fault."""
        self.rows: dict[str, Tensor] = {}
        self.local_lookups: list[tuple[Tensor, int, str]] = []
        self._program, self._tables, self._served, self._fetch_rows = program, tables, served, fetch_rows
        self._fetched: dict[str, list[tuple[Lookup, Tensor, Tensor]]] = {}

    def prefetch(self, requests: Sequence[tuple[Lookup, Tensor]]) -> None:
        fetched = (
            self._fetch_rows([RowRequest([x], ids, [len(ids)]) for x, ids in requests]) if requests else ()
        )
        for (lookup, ids), rows in zip(requests, fetched, strict=True):
            self._fetched.setdefault(lookup.table, []).append((lookup, ids, rows))

    def gave_the_right_rows(self) -> bool:
        if not self._handed_out:
            return True
        fetched, asked = map(torch.cat, zip(*self._handed_out, strict=True))
        return fetched.equal(asked)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func not in EMBEDDINGS:
            return call_on(self._device, func, args, kwargs)
        args, kwargs = arguments_on(self._device, args, kwargs)
        call = EmbeddingCall(func, args, kwargs)
        table = self._tables.get(id(call.weight))
        if table is None:
            require_rows([(call.flat_ids(), len(call.weight), "the embedding")])
            return func(*args, **kwargs)
        ids = call.flat_ids()
        if table in self._served:
            return call.result(self._rows(table, ids))
        self.local_lookups.append((ids.clone(), len(call.weight), f"`{table}`"))
        return call.result(local_rows(call.weight, ids))

    def _rows(self, table: str, ids: Tensor) -> Tensor:
        waiting = self._fetched.get(table, [])
        for position, (lookup, fetched_ids, rows) in enumerate(waiting):
            if fetched_ids.shape == ids.shape if self._in_order else fetched_ids.equal(ids):
                del waiting[position]
                self._handed_out.append((fetched_ids, ids.clone()))
                self.rows[lookup.output] = rows
                return rows
        lookups = self._program.lookups_by_table[table]
        computed = (x for x in lookups if not self._program.variables[x.ids].is_feed)
        lookup = next((x for x in computed if x.output not in self.rows), lookups[-1])
        try:
            (self.rows[lookup.output],) = self._fetch_rows([RowRequest([lookup], ids, [len(ids)])])
        except Exception as error:
            self.failure = error
            raise
        return self.rows[lookup.output]
