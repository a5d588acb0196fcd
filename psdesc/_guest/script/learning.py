"""Whether a script's training reaches its parameters: the losses of a pass, and what moved in it."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from paddle.distributed.ps.utils.public import get_the_one_recv_context
from paddle.static.nn.common import PyFuncRegistry

from psdesc._core.catalog.ops import (
    BACKWARD,
    CVM,
    LOSS,
    ONE_PS_LOOKUPS,
    SERVED_PULL,
    gradient_name,
    gradient_of,
)
from psdesc._guest.guess import guess_loss
from psdesc._guest.movement import is_due
from psdesc._guest.script.journal import clock, sleep
from psdesc._guest.tables import CPU, DenseTableClient, SparseTableClient, new_tensor, values_of

if TYPE_CHECKING:
    from psdesc._guest.tables import Array

_SLOTS_PER_TABLE, _KEPT_ROWS = 4, 4096
_PATIENCE_S, _LOOK_S = 1.0, 0.1
"""Pushes travel in the background, so what has not moved is looked at again."""
_GUESSES: dict[tuple[str, ...], float] = {}
"""By the names of a program's losses."""


class _Lookup(NamedTuple):
    table: str
    table_id: int | None
    """None where the trainer holds the rows."""
    ids: str
    rows: str


class TrainedRows(NamedTuple):
    ids: Array
    width: int
    first_weight: int
    """Its column. Show and click may come before it, and embedx comes after it."""


TRAINED_ROWS: dict[int, TrainedRows] = {}
"""Some of each served table, by its id."""


def dense_names(runtime: Any, origin: Any) -> dict[int, list[str]]:
    """The variables of each dense table of a program. Only after `init_worker`."""
    names = get_the_one_recv_context(runtime.context)
    contexts = (each for each in runtime._send_ctx.values() if each.program_id() == id(origin))
    return {
        c.table_id(): names[c.table_id()] for c in contexts if not c.is_sparse() and names.get(c.table_id())
    }


def local_values(scope: Any, names: list[str]) -> Array:
    return np.concatenate([values_of(scope, name).ravel() for name in names])


def movement(table: str, before: Array, after: Array, *, due: bool = True) -> dict[str, Any]:
    return {
        "table": table,
        "due": due,
        "moved": bool((before != after).any()),
        "finite": bool(np.isfinite(after).all()),
    }


def _copy(tensor: Any) -> Any:
    copy = new_tensor()
    copy.set(np.array(tensor), CPU)
    copy.set_lod(tensor.lod())
    return copy


class PassWatch:
    """One call of `train_from_dataset`. `desc` is the program with a last op that reports each batch."""

    def __init__(self, runtime: Any, origin: Any, program: Any, scope: Any) -> None:
        self._client, self._scope = runtime._worker, scope
        self._geo = runtime.context["user_defined_strategy"].a_sync_configs["k_steps"] > 0
        block, declared = program.global_block(), origin.global_block()
        written = {name for op in block.ops for name in op.output_arg_names}
        seeds = (op for op in block.ops if op.has_attr("op_role") and op.attr("op_role") == BACKWARD | LOSS)
        self._loss_names = [n for op in seeds for n in map(gradient_of, op.output_arg_names) if n in written]
        sparse = {gradient_of(c.origin_varnames()[0]) for c in runtime._send_ctx.values() if c.is_sparse()}
        self._lookups = _lookups(block, sparse, written)
        self._column = 2 if any(op.type == CVM for op in block.ops) else 0
        self._dense = {
            table_id: (names, sum(math.prod(declared.var(name).shape) for name in names))
            for table_id, names in dense_names(runtime, origin).items()
        }
        self._start = self._read_dense()
        self._program = program
        self._feeds = sorted(
            {n for op in block.ops for n in op.input_arg_names if block.has_var(n) and block.var(n).is_data}
        )
        self._first: list[Array] = []
        self._first_feeds: dict[str, Any] = {}
        self._lock = threading.Lock()
        self.losses: list[float] = []
        self.desc = type(program.desc)(program.desc)
        tensors = [name for each in self._lookups for name in (each.ids, each.rows, gradient_name(each.rows))]
        gradients = (gradient_name(name) for names, _ in self._dense.values() for name in names)
        plain = [n for n in gradients if n in written and block.var(n).type == block.var(gradient_of(n)).type]
        self._signals = [*(each.rows for each in self._lookups), *plain]
        self._is_dense_due = not self._lookups
        """Rows are zero until pushes arrive, and on such rows a network may have no gradient at all."""
        op = self.desc.block(0).append_op()
        op.set_type("py_func")
        op.set_input("X", [*self._loss_names, *self._feeds, *tensors, *self._signals])
        op.set_output("Out", [])
        op._set_attr("forward_callable_id", PyFuncRegistry(lambda *all: self._after_batch(all)).id)
        op.check_attrs()

    def _after_batch(self, tensors: tuple[Any, ...]) -> None:
        count, end = len(self._loss_names), len(tensors) - len(self._signals)
        tensors, signals = tensors[:end], tensors[end:]
        with self._lock:
            self._is_dense_due = self._is_dense_due or any(s is None or np.array(s).any() for s in signals)
            self.losses.append(
                sum(float(np.array(each).mean()) for each in tensors[:count] if each is not None)
            )
            if not self._first_feeds and all(each is not None for each in tensors):
                self._first = [np.array(each) for each in tensors[count + len(self._feeds) :]]
                self._first_feeds = dict(zip(self._feeds, map(_copy, tensors[count:])))

    def seen(self) -> dict[str, Any]:
        """Once the pass has ended."""
        return {
            "losses": self.losses,
            "loss_names": self._loss_names,
            "guess": self._guess_loss(),
            "movements": self._settled_movements() if self.losses else [],
        }

    def _guess_loss(self) -> float:
        """On the first batch that the program was trained on."""
        names = tuple(self._loss_names)
        if names and self._first_feeds and names not in _GUESSES:
            _GUESSES[names] = guess_loss(self._program, self._scope, names, [self._first_feeds])
        return _GUESSES.get(names, math.nan)

    def _read_dense(self) -> dict[int, Array]:
        return {
            table_id: local_values(self._scope, names)
            if self._geo
            else DenseTableClient(self._client, table_id, size).read()
            for table_id, (names, size) in self._dense.items()
        }

    def _settled_movements(self) -> list[dict[str, Any]]:
        deadline = clock() + _PATIENCE_S
        while True:
            found = self._movements()
            due, moved = ({each["table"] for each in found if each[key]} for key in ("due", "moved"))
            if due <= moved or clock() > deadline:
                return found
            sleep(_LOOK_S)

    def _movements(self) -> list[dict[str, Any]]:
        if not self._geo:
            self._client.client_flush()
        ends = self._read_dense().items()
        found = [movement(str(i), self._start[i], end, due=self._is_dense_due) for i, end in ends]
        for index, lookup in enumerate(self._lookups if self._first else ()):
            found.append(self._rows(lookup, *self._first[3 * index : 3 * index + 3]))
        return found

    def _rows(self, lookup: _Lookup, ids: Array, rows: Array, gradient: Array) -> dict[str, Any]:
        """The rows of the first batch. Only a served row's first weight counts: the rest appears late."""
        real = ids.ravel() > 0  # 0 pads a slot
        ids, before, gradient = (
            ids.ravel()[real],
            *(x.reshape(-1, rows.shape[-1])[real] for x in (rows, gradient)),
        )
        if lookup.table_id is None or not len(ids):
            after = np.asarray(self._scope.find_var(lookup.table).get_tensor())[ids] if len(ids) else before
            weights = slice(None)
        else:
            after = SparseTableClient(self._client, lookup.table_id, rows.shape[-1]).read(ids)
            weights = slice(self._column, self._column + 1)
            known = TRAINED_ROWS[lookup.table_id].ids if lookup.table_id in TRAINED_ROWS else ids
            some = np.union1d(known, ids)[:_KEPT_ROWS]
            TRAINED_ROWS[lookup.table_id] = TrainedRows(some, rows.shape[-1], self._column)
        due = bool(is_due(gradient[:, weights], before[:, weights]).any())
        return movement(lookup.table, before[:, weights], after[:, weights], due=due)


def _lookups(block: Any, sparse: set[str], written: set[str]) -> list[_Lookup]:
    by_table: dict[str, list[_Lookup]] = {}
    for op in block.ops:
        served = op.type == SERVED_PULL
        if (served or op.type in ONE_PS_LOOKUPS) and (table := op.input("W")[0]) in sparse:
            by_table.setdefault(table, []).extend(
                _Lookup(table, op.attr("table_id") if served else None, ids, rows)
                for ids, rows in zip(op.input("Ids"), op.output("Outputs" if served else "Out"))
                if gradient_name(rows) in written
            )
    return [lookup for lookups in by_table.values() for lookup in lookups[:_SLOTS_PER_TABLE]]
