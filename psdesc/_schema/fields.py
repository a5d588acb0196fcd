"""The fields of a message, under every spelling that the text format has for them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from psdesc._schema.messages import is_repeated
from psdesc._schema.scalars import converter
from psdesc._schema.versions import FIELDS_RENAMED_IN_3


class Field(NamedTuple):
    name: str
    """As `proto/` spells it."""
    repeated: bool
    convert: Callable[[str], Any] | None
    """None for a message."""
    renamed: bool


@functools.cache
def fields_of(descriptor: Any) -> dict[str, Field]:
    fields = {}
    for field in descriptor.fields:
        convert = None if field.message_type else converter(field)
        entry = Field(field.name, is_repeated(field), convert, field.name in FIELDS_RENAMED_IN_3)
        fields[field.name] = fields[FIELDS_RENAMED_IN_3.get(field.name, field.name)] = entry
    return fields
