"""Variables and operators, in Paddle's vocabulary whatever the source."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psdesc._catalog.ops import FORWARD, LOSS


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...] = ()
    """-1 stands for a size that is known only at run time."""
    dtype: str = "float32"
    """A numpy name; empty for what is no tensor."""
    lod_level: int = 0
    persistable: bool = False
    is_parameter: bool = False
    stop_gradient: bool = False
    is_feed: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """One operation."""

    type: str
    inputs: Mapping[str, tuple[str, ...]]
    outputs: Mapping[str, tuple[str, ...]]
    attrs: Mapping[str, Any]
    """Plain Python values. A block is its index, a variable its name."""

    def input(self, slot: str) -> str | None:
        return next(iter(self.inputs.get(slot, ())), None)

    def output(self, slot: str) -> str | None:
        return next(iter(self.outputs.get(slot, ())), None)

    @property
    def input_names(self) -> Iterator[str]:
        return (name for names in self.inputs.values() for name in names)

    @property
    def output_names(self) -> Iterator[str]:
        return (name for names in self.outputs.values() for name in names)

    @property
    def role(self) -> int:
        role = self.attrs.get("op_role")
        return role if isinstance(role, int) else FORWARD

    @property
    def is_forward(self) -> bool:
        return self.role in (FORWARD, LOSS)


class Block(NamedTuple):
    variables: Mapping[str, Variable]
    ops: Sequence[Op]
    parent: int = -1
