"""`--save`: a checkpoint appears whole or not at all, and replaces nothing but an older checkpoint."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.files import real_path
from psdesc._base.findings import Location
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


@contextlib.contextmanager
def staging_for(target: Path) -> Iterator[Path]:
    """An empty folder beside `target`, for `publish`."""
    at = Location(str(target))
    try:
        if target.exists() and not _is_checkpoint(target):
            raise cannot_run("This is in the way, and is not a checkpoint.", at, fix="Save to a new folder.")
        parent = real_path(target).parent
        parent.mkdir(parents=True, exist_ok=True)
        holder = Path(tempfile.mkdtemp(prefix=".psdesc-", dir=parent))
        (holder / "new").mkdir()
    except OSError as error:
        raise cannot_run(f"Cannot save here: {error.strerror}.", at) from None
    try:
        yield holder / "new"
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def publish(staged: Path, target: Path) -> None:
    place, old = real_path(target), staged.with_name("old")
    try:
        if place.exists():
            place.rename(old)
        staged.rename(place)
    except OSError as error:
        raise cannot_run(f"Cannot save here: {error.strerror}.", Location(str(target))) from None
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
