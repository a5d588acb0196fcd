"""An exception of Paddle's or of the user's code, in a line."""

from __future__ import annotations

import re
import traceback

from psdesc._guest.script.journal import is_users

_NATIVE_ERROR = re.compile(r"^ *(?:\(\w+\)|\w+Error:) .*", re.MULTILINE)


def summary(error: BaseException) -> str:
    """An operator's error comes last: after the stack that declared it, and after a thread pool's own."""
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    if unused := _unused_feeds(error):
        text = f"the targets do not depend on the feeds {', '.join(f'`{name}`' for name in unused)}"
    native = _NATIVE_ERROR.findall(text)
    line = native[-1] if native else f"{type(error).__name__}: {text}"
    return clipped(" ".join(re.sub(r"\(at \S+\)", "", line).split()), 400).strip(" .:")


def _unused_feeds(error: BaseException) -> list[str]:
    """All those for which an inference model cannot be saved. Paddle names only the first."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        given = frame.f_locals if frame.f_code.co_name == "prepend_feed_ops" else {}
        if "global_block" in given:
            return [name for name in given["feed_target_names"] if not given["global_block"].has_var(name)]
    return []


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


def paddle_frames(error: BaseException) -> list[tuple[str, int, str]]:
    """The file, line and function of each frame of Paddle's below the user's last, outermost first."""
    frames: list[tuple[str, int, str]] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] == "paddle":
            frames.append((f"paddle/{file.rpartition('/paddle/')[2]}", line, frame.f_code.co_name))
        elif is_users(file):
            frames.clear()
    return frames
