"""Writing several baselines, all or none."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.files import real_path
from psdesc._base.findings import Location
from psdesc._base.folders import replace_files
from psdesc._diff.baselines import stored_files

Files = Mapping[str, bytes]


def replace_baselines(wanted: Mapping[Path, Files]) -> dict[Path, Files]:
    """Returns what each folder that had to change held before. One that is left empty is removed."""
    stored: dict[Path, Files] = {folder: stored_files(folder) for folder in wanted}
    stale = {folder: held for folder, held in stored.items() if held != wanted[folder]}
    with contextlib.ExitStack() as stack:
        for folder, held in stale.items():
            stack.callback(_remove_if_empty, folder)
            # One folder alone is replaced whole or not at all.
            if len(stale) > 1:
                stack.enter_context(_restored_on_failure(real_path(folder), held))
            replace_files(folder, wanted[folder], owned=held)
    return stale


@contextlib.contextmanager
def _restored_on_failure(folder: Path, held: Files) -> Iterator[None]:
    """The copy is made beforehand: on a full disk, files can be moved back but not written again."""
    backup = folder.with_name(f".psdesc-old-{folder.name}")
    if held:
        replace_files(backup, held)
    try:
        yield
    except BaseException:
        try:
            _move_back(backup, folder, held)
        except OSError as error:
            message = f"Writing failed, and this baseline could not be put back: {error.strerror}."
            raise cannot_run(message, Location(str(folder)), fix="Restore it from version control.") from None
        raise
    finally:
        shutil.rmtree(backup, ignore_errors=True)


def _move_back(backup: Path, folder: Path, held: Files) -> None:
    if (now := stored_files(folder)) != held:
        for name in now.keys() - held.keys():
            (folder / name).unlink()
        for name in held:
            shutil.move(backup / name, folder / name)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
