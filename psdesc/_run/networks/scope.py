"""The values of a program's variables during one step."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Names = tuple[str, ...]


def joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """As `torch.cat`, but a single part is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


class Stack(NamedTuple):
    """Several variables in one tensor, the rows of each under those of the last."""

    names: Names
    rows: Tensor
    sizes: Sequence[int]


class Scope(dict[str, Any]):
    """Slots go from their lookup to their `concat` as a stack, which is split only for an op on one."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self._stacks: dict[str, Stack] = {}

    def put(self, stack: Stack) -> None:
        if len(stack.names) == 1:
            self[stack.names[0]] = stack.rows
            return
        for name in self._stacks.keys() & stack.names:
            self._split(name)
        for name in self.keys() & stack.names:
            del self[name]
        self._stacks.update(dict.fromkeys(stack.names, stack))

    def _split(self, name: str) -> None:
        if stack := self._stacks.get(name):
            for own, rows in zip(stack.names, stack.rows.split_with_sizes(stack.sizes), strict=True):
                del self._stacks[own]
                self.setdefault(own, rows)

    def __missing__(self, name: str) -> Any:
        if name not in self._stacks:
            raise KeyError(name)
        self._split(name)
        return self[name]

    def find(self, name: str) -> Any:
        """None if nothing has written it."""
        return self[name] if name in self or name in self._stacks else None

    def runs(self, names: Names) -> Iterator[Stack]:
        """The variables in order, in as few stacks as hold them."""
        index = 0
        while index < len(names):
            name, stack = names[index], self._stacks.get(names[index])
            own = stack.names if stack else ()
            if not (stack and own == names[index : index + len(own)] and self.keys().isdisjoint(own)):
                stack = Stack((name,), self[name], self[name].shape[:1])
            yield stack
            index += len(stack.names)

    def stacked(self, names: Names) -> Stack:
        if self._stacks.keys().isdisjoint(names) and len(names) > 1:
            parts = [self[name] for name in names]
            return Stack(names, torch.cat(parts), [part.shape[0] for part in parts])
        first, *others = runs = list(self.runs(names))
        sizes = [size for run in runs for size in run.sizes]
        return Stack(names, torch.cat([run.rows for run in runs]), sizes) if others else first
