"""Why a dataset's reader failed, from what it printed."""

import re
from typing import NamedTuple

from psdesc._guest.script.journal import is_users
from psdesc._processes.paddle_logs import cause_line

RUN_IT_ALONE = "Run the `pipe_command` by hand on that file, and mend the reader or the data."
_FRAME = re.compile(r'^ *File "(.+)", line (\d{1,9})', re.MULTILINE)
_FROM_THE_LAUNCH = "A reader starts in the folder of the launch, not in its own."
_FIXES = {
    r"python[\d.]*: (command )?not found": "In `pipe_command`, name an interpreter that is installed, such "
    "as `python3`. In a script, `sys.executable` is the one that runs the trainer.",
    r": (command )?not found": "Install that program, or give its whole path in `pipe_command`.",
    r"No module named '?paddle'?$": "In `pipe_command`, give the whole path of the interpreter that has "
    "Paddle. In a script, that is `sys.executable`.",
    r"No module named": "Install it for the interpreter that `pipe_command` names, or mend its path.",
    r"can't open file": f"Mend the reader's path in `pipe_command`. {_FROM_THE_LAUNCH}",
    r"No such file or directory": f"Put that file there, or mend its path. {_FROM_THE_LAUNCH}",
    r"^\S*sh: .*Permission denied": "Make the reader executable, or put its interpreter before it.",
}


class ReaderFailure(NamedTuple):
    cause: str
    at: tuple[str, int | None] | None
    """The user's file and line, if a Python traceback shows them."""
    fix: str


def reader_failure(status: int, stderr: str) -> ReaderFailure:
    cause = (cause_line(stderr) or f"it exits with code {status}").rstrip(".")
    frames = [(file, int(line)) for file, line in _FRAME.findall(stderr) if is_users(file)]
    fix = next((fix for pattern, fix in _FIXES.items() if re.search(pattern, cause)), RUN_IT_ALONE)
    return ReaderFailure(cause, frames[-1] if frames else None, fix)
