"""Users' text, made safe to show. Each format adds its own escaping to this."""

import re
from collections.abc import Iterator

# Controls, line separators, direction overrides, lone surrogates and the two that XML forbids.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A backtick inside a name does not end the span.
_CODE_SPAN = re.compile(r"(?<![\w`])`(?! )(.{1,400}?)`(?![\w`])")


def printable(text: object) -> str:
    """One line, in which every character that could move a cursor is written as its escape."""
    line = str(text)
    return line if line.isprintable() else _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], line)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def spans(text: object) -> Iterator[tuple[str, bool]]:
    """The printable pieces of a message, each with whether it stood in backticks."""
    for index, piece in enumerate(_CODE_SPAN.split(printable(text))):
        yield piece, index % 2 == 1
