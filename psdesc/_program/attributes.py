"""The attributes of an `OpDesc`, as plain Python values."""

from collections.abc import Iterator, Mapping
from typing import Any

from psdesc._schema.messages import Message

_UNREAD = object()
_SCALAR_ATTRS = {0: "i", 1: "f", 2: "s", 6: "b", 8: "block_idx", 9: "l", 13: "var_name", 15: "float64"}
_LIST_ATTRS = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 10: "blocks_idx", 11: "longs"}
_LIST_ATTRS |= {12: "float64s", 14: "vars_name"}
_SCALAR_VALUES = {1: "b", 2: "i", 3: "r"}
_ATTR_TYPES: dict[str, type] = {"op_role_var": list, "op_callstack": list, "sub_block": int, "col": int}
"""One of these with a value of another type counts as absent."""
_ATTR_TYPES |= dict.fromkeys(("op_namescope", "entry", "table_class"), str)


class Attributes(Mapping[str, Any]):
    """Decoded on demand: most attributes of most ops are never read."""

    __slots__ = ("_by_name", "_op", "_role")

    def __init__(self, op: Message) -> None:
        self._op = op
        self._by_name: dict[str, Message] | None = None
        self._role: Any = _UNREAD

    def _index(self) -> dict[str, Message]:
        if self._by_name is None:
            self._by_name = {attr.name: attr for attr in self._op.attrs}
        return self._by_name

    def get(self, name: str, default: Any = None) -> Any:
        if name == "op_role":
            # Read from every op many times, so worth keeping, and finding without the index.
            if self._role is _UNREAD:
                attr = next((attr for attr in reversed(self._op.attrs) if attr.name == name), None)
                self._role = None if attr is None else _attr_value(attr)
            return default if self._role is None else self._role
        attr = self._index().get(name)
        if attr is None:
            return default
        value = _attr_value(attr)
        return value if isinstance(value, _ATTR_TYPES.get(name, object)) else default

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._index() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _attr_value(attr: Message) -> Any:
    kind = attr.type
    if kind in _SCALAR_ATTRS:
        value = getattr(attr, _SCALAR_ATTRS[kind])
        return _as_text(value) if type(value) is bytes else value
    if kind in _LIST_ATTRS:
        return [_as_text(item) if type(item) is bytes else item for item in getattr(attr, _LIST_ATTRS[kind])]
    return _scalar(attr.scalar) if attr.HasField("scalar") else [_scalar(item) for item in attr.scalars]


def _as_text(value: bytes) -> str:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    return value.decode(errors="replace")


def _scalar(scalar: Message) -> Any:
    name = _SCALAR_VALUES.get(scalar.type)
    return getattr(scalar, name) if name else complex(scalar.c.r, scalar.c.i)
