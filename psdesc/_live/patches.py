"""The difference between two messages, to be carried over to a third."""

import copy
from collections.abc import Container
from typing import Any, NamedTuple

from psdesc._schema.messages import Message, is_repeated


class Patch(NamedTuple):
    names: list[str]
    """The top-level fields that differ."""
    values: Message

    def apply(self, message: Message) -> None:
        for name in self.names:
            message.ClearField(name)
        message.MergeFrom(self.values)


def patch_between(before: Message, after: Message, *, without: Container[str] = ()) -> Patch:
    patch = Patch([], copy.deepcopy(after))
    for field in after.DESCRIPTOR.fields:
        if field.name in without or _content(before, field) == _content(after, field):
            patch.values.ClearField(field.name)
        else:
            patch.names.append(field.name)
    return patch


def _content(message: Message, field: Any) -> object:
    return getattr(message, field.name) if is_repeated(field) or message.HasField(field.name) else None
