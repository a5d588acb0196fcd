"""`--save`: a checkpoint appears whole or not at all, and replaces nothing but an older checkpoint."""

from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.findings import Location
from psdesc._base.folders import FolderUpdate
from psdesc._catalog.checkpoints import PART_FILE

SIDE_FILE = "psdesc.state"
"""What Paddle's own files omit."""


def _is_checkpoint(folder: Path) -> bool:
    def belongs(entry: Path) -> bool:
        if entry.is_dir() and entry.name.isdecimal():
            return all(PART_FILE.fullmatch(part.name) for part in entry.iterdir())
        return entry.name == SIDE_FILE

    return folder.is_dir() and all(map(belongs, folder.iterdir()))


def check_loadable(folder: Path) -> None:
    try:
        found = any(entry.name.isdecimal() or entry.name == SIDE_FILE for entry in folder.iterdir())
    except OSError as error:
        raise cannot_run(f"Cannot read this checkpoint: {error.strerror}.", Location(str(folder))) from None
    if not found:
        fix = "Give the folder that holds `000`, `001` and so on."
        raise cannot_run("This folder holds no checkpoint.", Location(str(folder)), fix=fix)


def checkpoint_update(target: Path) -> FolderUpdate:
    """For a checkpoint that replaces nothing but an older one."""
    at = Location(str(target))
    try:
        if target.exists() and not _is_checkpoint(target):
            raise cannot_run("This is in the way, and is not a checkpoint.", at, fix="Save to a new folder.")
        return FolderUpdate(target, [entry.name for entry in target.iterdir()] if target.exists() else ())
    except OSError as error:
        raise cannot_run(f"Cannot save here: {error.strerror}.", at) from None
