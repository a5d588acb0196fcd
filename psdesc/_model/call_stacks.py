"""The line of the user's model behind an op, which Paddle notes in `op_callstack`."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from psdesc._core.files import real_path
from psdesc._core.findings import Location
from psdesc._core.schema.messages import Message
from psdesc._guest.script.journal import is_users

CALL_STACK = "op_callstack"

_FRAME = re.compile(r'\s*File "(?P<file>[^\0]+)", line (?P<line>[0-9]{1,9})(?P<function>, in .*)?')


def _users_frame(stack: Sequence[object]) -> re.Match[str] | None:
    """The innermost one."""
    frames = (_FRAME.fullmatch(str(entry)) for entry in reversed(stack))
    return next((frame for frame in frames if frame and is_users(frame["file"])), None)


def users_files(stack: Sequence[object]) -> set[str]:
    frames = (_FRAME.fullmatch(str(entry)) for entry in stack)
    return {frame["file"] for frame in frames if frame and is_users(frame["file"])}


def source_line(stack: Sequence[object]) -> Location | None:
    """With the file as it was recorded: see `findable`."""
    frame = _users_frame(stack)
    return Location(frame["file"], int(frame["line"])) if frame else None


def findable(recorded: str, program_file: str) -> str:
    """A path by which a source can be opened from here. A relative one starts at the program's folder."""
    path = Path(program_file).parent / recorded
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return recorded
    path, here = real_path(path), Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def make_portable(desc: Message, program_file: str, folder: Path) -> None:
    """Keep only the user's line of each op, with its file relative to `folder`, where `desc` is to lie."""
    moved = functools.cache(lambda recorded: _relative(findable(recorded, program_file), real_path(folder)))
    attrs = (attr for block in desc.blocks for op in block.ops for attr in op.attrs)
    for attr in (attr for attr in attrs if attr.name == CALL_STACK):
        frame = _users_frame(attr.strings)
        del attr.strings[:]
        if frame:
            file = moved(frame["file"])
            attr.strings.append(f'  File "{file}", line {frame["line"]}{frame["function"] or ""}')


def _relative(source: str, folder: Path) -> str:
    path = Path(source)
    # A way through the root would spell out the absolute path after all.
    if os.path.isfile(path) and path.absolute().parts[:2] == folder.parts[:2]:  # noqa: PTH113
        return Path(os.path.relpath(path, folder)).as_posix()
    return path.name if path.is_absolute() else path.as_posix()
