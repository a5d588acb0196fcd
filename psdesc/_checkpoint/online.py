"""The root of the saves of PaddleRec's online trainer: a folder for each day, and donefiles."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from psdesc._checkpoint import hadoop
from psdesc._checkpoint.folder import BASES_FILE, CHECKPOINTS_FILE, DELTAS_FILE, is_online_root
from psdesc._checkpoint.rules import CHECKPOINT_DONEFILE
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import InputError, PsdescError, cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted

_CHECKPOINT_LINE = re.compile(
    r"(?P<day>\d{1,9})\t(?P<key>-?\d{1,20})\t(?P<path>[^\t]+)\t(?P<pass>-1|\d{1,9})(?:\t.*)?"
)
_SERVING_PATH = re.compile(r"(?P<path>.*?(?P<day>\d{1,9})/(?:base|delta-(?P<pass>\d{1,9})))/000")
_END_OF_DAY = -1
"""The pass of the checkpoint that ends a day. It is listed under the next day, and lies in its folder `0`."""


class ListedSave(NamedTuple):
    """A line of a donefile."""

    day: int
    pass_id: int
    """0 for a save from before the day's first pass."""
    save_mode: int
    base_key: str
    """Names the base that was the last when this was saved."""
    written_path: str
    """Where the trainer put it, and looks for it."""
    at: Location

    @property
    def name(self) -> str:
        """Its path in the root."""
        last = {1: f"delta-{self.pass_id}", 2: "base"}.get(self.save_mode, self.pass_id)
        return f"{self.day}/{last}"


class OnlineRoot:
    """Raises `InputError` for a line of a donefile that the trainer could not read either."""

    def __init__(self, folder: StoredPath, names: set[str]) -> None:
        self.folder, self._names = folder, names

    @classmethod
    def at(cls, folder: StoredPath) -> "OnlineRoot | None":
        """None if `folder` is no such root."""
        names = set(folder.entries())
        return cls(folder, names) if is_online_root(names) else None

    def _lines(self, name: str) -> Iterator[tuple[str, Location]]:
        file = self.folder / name
        text = file.read_bytes().decode(errors="replace") if name in self._names else ""
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield line.rstrip("\r"), file.at(number)

    @cached_property
    def checkpoints(self) -> list[ListedSave]:
        """In the donefile's order, as are the next two."""
        saves = []
        for line, at in self._lines(CHECKPOINTS_FILE):
            if not (found := _CHECKPOINT_LINE.fullmatch(line)):
                raise _bad_line("a day, a key, a path and a pass, parted by tabs", at)
            pass_id, mode = (0, 3) if int(found["pass"]) == _END_OF_DAY else (int(found["pass"]), 0)
            saves.append(ListedSave(int(found["day"]), pass_id, mode, found["key"], found["path"], at))
        return saves

    @cached_property
    def bases(self) -> list[ListedSave]:
        return [_serving_save(line, at, 2) for line, at in self._lines(BASES_FILE)]

    @cached_property
    def deltas(self) -> list[ListedSave]:
        return [_serving_save(line, at, 1) for line, at in self._lines(DELTAS_FILE)]

    @property
    def saves(self) -> list[ListedSave]:
        """Each once, by day and pass."""
        by_name = {save.name: save for save in (*self.bases, *self.checkpoints, *self.deltas)}
        return sorted(by_name.values(), key=lambda save: (save.day, save.pass_id))

    @property
    def last_checkpoint(self) -> ListedSave:
        """The one from which the trainer resumes. Raises `CannotRunError` if there is none."""
        if not self.checkpoints:
            message = f"This root of online saves lists no checkpoint in `{CHECKPOINTS_FILE}`."
            raise cannot_run(message, self.folder.at(), fix="Give the folder of one save.")
        return self.checkpoints[-1]

    def folder_of(self, save: ListedSave) -> StoredPath:
        """In this root, which may have been moved; unless its line was written by hand to lead elsewhere."""
        own = self.folder / save.name
        if not f"/{save.written_path.rstrip('/')}".endswith(f"/{save.name}"):
            return StoredPath.of("checkpoint", save.written_path)
        if save in self.checkpoints[-1:] and not own.exists():
            with contextlib.suppress(PsdescError):
                if (elsewhere := StoredPath.of("checkpoint", save.written_path)).exists():
                    return elsewhere
        return own

    def missing(self, save: ListedSave) -> Finding:
        message = f"This line lists `{save.name}`, and {self.folder_of(save).shown} does not exist."
        return CHECKPOINT_DONEFILE.finding(message, save.at, fix="Restore that folder, or remove the line.")

    def moved(self) -> Iterator[Finding]:
        """A warning if the trainer would not resume from this root's own copy of its last checkpoint."""
        for save in self.checkpoints[-1:]:
            written, own = save.written_path, self.folder_of(save)
            if not (written.startswith("/") or hadoop.is_url(written)):
                return
            place = StoredPath.of("checkpoint", written).path if written.startswith("/") else written
            if hadoop.without_address(hadoop.normalized(place)) != hadoop.without_address(own.path):
                message = f"The trainer resumes from {written}, and not from {own.shown}, which was read."
                fix = "If the root was moved, correct the path in this line before the next launch."
                yield CHECKPOINT_DONEFILE.finding(message, save.at, fix=fix, severity="warning")

    def for_serving(self) -> tuple[list[ListedSave], list[Finding]]:
        """The last base and then its deltas; and a warning for later deltas of another base."""
        if not self.bases:
            fix = "Give the folder of one checkpoint, or set `runner.save_first_base` for the next launch."
            raise cannot_run(f"This root lists no base in `{BASES_FILE}`.", self.folder.at(), fix=fix)
        base = self.bases[-1]
        # A key is the second at which the base was saved, so two bases may share one.
        since = [delta for delta in self.deltas if delta.day >= base.day]
        own = [delta for delta in since if delta.base_key == base.base_key]
        findings = []
        if others := [delta for delta in since if delta not in own]:
            message = (
                f"The key of this line is not that of the last base, `{base.name}`. "
                f"{counted(len(others), 'such delta')} in all: they were left out."
            )
            findings.append(CHECKPOINT_DONEFILE.finding(message, others[0].at, severity="warning"))
        return [base, *own], findings


def _serving_save(line: str, at: Location, mode: int) -> ListedSave:
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        content = json.loads(line, strict=False)
        found = _SERVING_PATH.fullmatch(content["input"])
        if found and (found["pass"] is None) == (mode == 2):
            day, pass_id = int(found["day"]), int(found["pass"] or 0)
            return ListedSave(day, pass_id, mode, str(content["key"]), found["path"], at)
    last = "base" if mode == 2 else "delta-PASS"
    raise _bad_line(f"JSON with a `key`, and an `input` that ends in `DAY/{last}/000`", at)


def _bad_line(expected: str, at: Location) -> InputError:
    fix = "Mend or remove the line, or give the folder of one save."
    return InputError(CHECKPOINT_DONEFILE.finding(f"This line is not {expected}.", at, fix=fix))


def root_of(checkpoint: StoredPath) -> StoredPath | None:
    """The root whose trainer resumes from `checkpoint`, if there is one."""
    path, *rest = checkpoint.path.rstrip("/").rsplit("/", 2)
    shown, *shown_rest = checkpoint.shown.rstrip("/").rsplit("/", 2)
    if len(rest) < 2 or not all(map(str.isdecimal, rest)):
        return None
    folder = replace(checkpoint, path=path, shown=shown if shown_rest == rest else path)
    with contextlib.suppress(PsdescError):
        if (root := OnlineRoot.at(folder)) and root.last_checkpoint.name == "/".join(rest):
            return folder
    return None


class NewRoot:
    """A root that gets one checkpoint, under the day and the pass of `save`."""

    def __init__(self, folder: StoredPath, save: ListedSave) -> None:
        self.folder, self.checkpoint = folder, folder / save.name
        self._day, self._donefile = folder / str(save.day), folder / CHECKPOINTS_FILE
        # A relative path leaves out a space in the working folder.
        as_shown = " " in self.checkpoint.path or (not folder.is_local and folder.reads_ranges)
        path = self.checkpoint.shown if as_shown else self.checkpoint.path
        if " " in path:
            message = "The trainer could not resume from here: Paddle loads no row from a path with a space."
            raise cannot_run(message, folder.at(), fix="Give a folder whose path has none.")
        pass_id = _END_OF_DAY if save.save_mode == 3 else save.pass_id
        self._line = f"{save.day}\t{save.base_key}\t{path}/\t{pass_id}\t0\n".encode()

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """Around writing `checkpoint`. Raises `CannotRunError` if the folder holds anything but that."""
        absent = [each for each in (self._day, self.folder) if not each.exists()]
        names = set() if self.folder in absent else set(self.folder.entries())
        in_day = set() if self._day in absent else set(self._day.entries())
        others = (names - {self._day.name, CHECKPOINTS_FILE}) | (in_day - {self.checkpoint.name})
        lists_others = CHECKPOINTS_FILE in names and self._donefile.read_bytes() != self._line
        if lists_others or any(not name.startswith(".") for name in others):
            message = "This folder is not empty, and does not hold this migration alone."
            raise cannot_run(message, self.folder.at(), fix="Give a new folder.")
        try:
            yield
        finally:
            with contextlib.suppress(PsdescError):
                for folder in absent:
                    if folder.exists() and not folder.entries():
                        folder.remove()

    def publish(self) -> None:
        """Once the checkpoint is whole: without a donefile, the trainer starts afresh."""
        if not self._donefile.exists():
            self._donefile.write_at_once(self._line)
