"""An exception of Paddle's or of the user's code, in a line."""

from __future__ import annotations

import re
import traceback

_NATIVE_ERROR = re.compile(r"^ *(?:\(\w+\)|\w+Error:) .*", re.MULTILINE)


def summary(error: BaseException) -> str:
    """An operator's error comes last: after the stack that declared it, and after a thread pool's own."""
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    native = _NATIVE_ERROR.findall(text)
    line = native[-1] if native else f"{type(error).__name__}: {text}"
    return clipped(" ".join(re.sub(r"\(at \S+\)", "", line).split()), 400).strip(" .:")


def clipped(line: str, limit: int) -> str:
    """It ends with a whole word, since the host could not tell that half an address holds a login."""
    return line if len(line) <= limit else line[:limit].rpartition(" ")[0]


def places_of(error: BaseException) -> list[tuple[str, int | None]]:
    """The files and lines that led to it, innermost first."""
    places: list[tuple[str, int | None]] = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return places[::-1]
