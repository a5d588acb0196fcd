"""Reading and pushing to single tables, through Paddle's client and the ops that training uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from psdesc._core.catalog.ops import SEND, SERVED_PULL, SERVED_PUSH

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]

CPU = paddle.CPUPlace()
_CORE = paddle.framework.core
# Paddle 3.0 renamed these two.
new_tensor = getattr(_CORE, "DenseTensor", None) or _CORE.LoDTensor
load_tensor = getattr(_CORE, "load_dense_tensor", None) or _CORE.load_lod_tensor
_UNWRITTEN = -7.25e30


def values_of(scope: Any, name: str) -> Array:
    return np.array(scope.find_var(name).get_tensor())


def set_values(scope: Any, name: str, values: Array) -> None:
    scope.var(name).get_tensor().set(values, CPU)


def run_op(
    scope: Any, op_type: str, inputs: dict[str, str], output: tuple[str, list[str]], **attrs: Any
) -> None:
    """On variables of `scope`, without a program."""
    op = paddle.framework.core.OpDesc()
    op.set_type(op_type)
    for slot, name in inputs.items():
        op.set_input(slot, [name])
    op.set_output(*output)
    for name, value in attrs.items():
        op._set_attr(name, value)
    op.check_attrs()
    paddle.framework.core.Operator.create(op.serialize_to_string()).run(scope, CPU)


class DenseTableClient:
    """All its variables as one vector."""

    def __init__(self, client: Any, table_id: int, size: int) -> None:
        self.id, self._client, self._size = table_id, client, size
        self._scope = paddle.static.Scope()

    def read(self) -> Array:
        set_values(self._scope, "values", np.zeros(self._size, "float32"))
        self._client.pull_dense_params(self._scope, self.id, ["values"])
        return values_of(self._scope, "values")

    def write(self, values: Array) -> None:
        set_values(self._scope, "values", values)
        self._client.push_dense_params(self._scope, self.id, ["values"])

    def push(self, gradient: Array) -> None:
        set_values(self._scope, "values", gradient)
        run_op(self._scope, SEND, {"X": "values"}, ("Out", []), send_varnames=["values"], table_id=self.id)
        self._client.client_flush()


class SparseTableClient:
    def __init__(self, client: Any, table_id: int, width: int) -> None:
        self.id, self._client, self._width = table_id, client, width
        self._scope = paddle.static.Scope()

    def read(self, ids: Array) -> Array:
        return self._pull(ids, self._width)

    def pulled_width(self, room: int) -> int:
        """How many floats Paddle writes for one row, whatever the size of the buffer."""
        return int((self._pull(np.ones(1, "int64"), room) != np.float32(_UNWRITTEN)).sum())

    def _pull(self, ids: Array, width: int) -> Array:
        self._run(SERVED_PULL, ids, np.full((len(ids), width), _UNWRITTEN, "float32"), {})
        return values_of(self._scope, "rows").reshape(len(ids), width)

    def push(self, ids: Array, gradient: Array, shows: float, clicks: float) -> None:
        """`gradient` has no show and click columns."""
        for name, count in (("shows", shows), ("clicks", clicks)):
            set_values(self._scope, name, np.full((len(ids), 1), count, "float32"))
        inputs = {"Outputs": "rows", "Shows": "shows", "Clicks": "clicks"}
        self._run(SERVED_PUSH, ids, gradient, inputs, size=gradient.shape[1], slots=[0])
        self._client.client_flush()

    def _run(self, op_type: str, ids: Array, rows: Array, inputs: dict[str, str], **attrs: Any) -> None:
        set_values(self._scope, "ids", ids.reshape(-1, 1))
        set_values(self._scope, "table", np.zeros((1, rows.shape[1]), "float32"))
        set_values(self._scope, "rows", rows)
        inputs = {"Ids": "ids", "W": "table", **inputs}
        run_op(self._scope, op_type, inputs, ("Outputs", ["rows"]), table_id=self.id, **attrs)
