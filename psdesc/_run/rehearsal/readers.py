"""The roles that read a launch's data once it has ended, inside its isolation. There is one for each core."""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from psdesc._model.data_files import PipeCommand
from psdesc._model.graph import Variable
from psdesc._processes.reporter import Reporter
from psdesc._run.data.examples import SlotValues
from psdesc._run.data.reader_runs import DatasetReader, ReaderRun, run_reader
from psdesc._run.rehearsal.launch import PLAN_FILE

_LEAST_SHARE_S = 3.0
"""Of the budget, for one file: a reader may take a second or two to start."""
_MOST_FAULTY_FILES = 5
_REPEATED_LINES, _REPEAT_S = 500, 10.0
_PROGRESS_S = 0.5


def read_data(reporter: Reporter) -> dict[str, Any]:
    return _DataReading(reporter).run()


def _reader_of(described: dict[str, Any]) -> DatasetReader:
    slots = [Variable(name, tuple(shape), dtype, levels) for name, shape, dtype, levels in described["slots"]]
    pipe = PipeCommand(described["command"], Path(described["cwd"]))
    return DatasetReader(pipe, described["environment"], slots, described["prefixes"])


class _DataReading:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._plan = reporter, json.loads((reporter.folder / PLAN_FILE).read_text())
        self._readers = list(map(_reader_of, self._plan["readers"]))
        self._runs: dict[int, ReaderRun] = {}
        self._extremes: dict[tuple[int, str, str], tuple[int, int, int, str]] = {}
        """For each reader, slot and measure: the record so far, and its file, line number and line."""
        self._told_at_s, self._told_bytes = 0.0, 0

    def run(self) -> dict[str, Any]:
        repeats = [
            _repeated(self._readers[reader], Path(file), self._reporter.clock) | {"reader": reader}
            for index, (reader, file) in enumerate(self._plan["repeats"])
            if self._claims(f"repeat-{index}")
        ]
        self._read_files()
        return {
            "repeats": repeats,
            "runs": {
                index: {**asdict(run), "lines_read": run.lines_read, "is_whole": run.is_whole}
                for index, run in self._runs.items()
            },
            "extremes": sorted({extreme[1:] for extreme in self._extremes.values()}),
        }

    def _claims(self, task: str) -> bool:
        """Whether no other role has taken it."""
        with contextlib.suppress(FileExistsError):
            (self._reporter.folder / task).touch(exist_ok=False)
            return True
        return False

    def _read_files(self) -> None:
        """Each file gets its share of the time that is left. What remains goes to those that needed more."""
        clock, count = self._reporter.clock, len(self._plan["files"])
        end_s = clock() + self._plan["budget_s"]
        spent_s = {}
        for index in range(count):
            faulty = [run for run in self._runs.values() if run.status or run.misfits]
            if clock() >= end_s or len(faulty) >= _MOST_FAULTY_FILES:
                return
            if self._claims(f"file-{index}"):
                share_s = (end_s - clock()) * min(1, self._plan["roles"] / (count - index))
                spent_s[index] = max(share_s, _LEAST_SHARE_S)
                self._read(index, min(end_s, clock() + spent_s[index]))
        for index, run in list(self._runs.items()):
            if run.was_cut_off and not (run.status or run.misfits) and end_s - clock() > spent_s[index]:
                self._read(index, end_s)

    def _read(self, index: int, end_s: float) -> None:
        reader, file, size = self._plan["files"][index]

        def goes_on(run: ReaderRun) -> bool:
            now_s = self._reporter.clock()
            # Any event counts as work, so a reader that hangs must cause none.
            if now_s >= self._told_at_s + _PROGRESS_S and run.stored_bytes != self._told_bytes:
                self._told_at_s, self._told_bytes = now_s, run.stored_bytes
                self._reporter.emit("bytes_read", file=index, count=run.stored_bytes)
            return now_s < end_s

        def on_block(text: bytes, first: int, parsed: Mapping[str, SlotValues]) -> None:
            self._note_extremes(reader, index, text, first, parsed)

        with contextlib.suppress(OSError):  # it is counted as not read
            self._runs[index] = run_reader(self._readers[reader], Path(file), on_block, goes_on)
        self._reporter.emit("bytes_read", file=index, count=size)

    def _note_extremes(
        self, reader: int, index: int, text: bytes, first: int, parsed: Mapping[str, SlotValues]
    ) -> None:
        """If any line has an id or a length that the model cannot take, one of these has."""
        lines: list[bytes] = []
        for name, slot in parsed.items():
            measures = {
                "length": slot.lengths,
                **({"id": slot.values} if slot.values.dtype.kind == "i" else {}),
            }
            for measure, values in measures.items():
                for sign, position in ((1, values.argmax()), (-1, values.argmin())):
                    key, score = (reader, name, f"{measure} {sign}"), sign * int(values[position])
                    if key not in self._extremes or score > self._extremes[key][0]:
                        row = int(
                            np.searchsorted(slot.offsets, position, "right") - 1
                            if measure == "id"
                            else position
                        )
                        lines = lines or text.split(b"\n")
                        self._extremes[key] = (score, index, first + row, lines[row].decode(errors="replace"))


def _repeated(reader: DatasetReader, file: Path, clock: Callable[[], float]) -> dict[str, list[str]]:
    """The slots whose ids change from run to run: with the salt of `hash()`, renamed, or drawn at random."""

    def ids(salt: str) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}

        def on_block(_: bytes, __: int, parsed: Mapping[str, SlotValues]) -> None:
            for name, slot in parsed.items():
                if slot.values.dtype.kind == "i":
                    found.setdefault(name, []).extend(slot.values.tolist())

        # Two fixed salts stand for Python's random ones, so that the outcome is not left to chance.
        own = reader.environment.get("PYTHONHASHSEED", "")
        salted = reader._replace(
            environment={**reader.environment, "PYTHONHASHSEED": own if own.isdecimal() else salt}
        )
        end_s = clock() + _REPEAT_S
        with contextlib.suppress(OSError):
            if run_reader(
                salted, file, on_block, lambda _: clock() < end_s, most_lines=_REPEATED_LINES
            ).is_whole:
                return found
        return {}

    first = ids("1")
    other = ids("2") if first else {}
    changed = [name for name in other if Counter(first[name]) != Counter(other[name])]
    again = ids("1") if changed else {}
    causes: dict[str, list[str]] = {"salted": [], "renamed": [], "random": []}
    for name in changed if again else ():
        if _overlap(first[name], again[name]) >= min(1, 2 * _overlap(first[name], other[name]) + 0.1):
            causes["salted"].append(name)
        else:
            causes["renamed" if _is_renaming(first[name], again[name]) else "random"].append(name)
    return causes


def _overlap(one: list[int], other: list[int]) -> float:
    return (Counter(one) & Counter(other)).total() / max(len(one), len(other))


def _is_renaming(one: list[int], other: list[int]) -> bool:
    """Whether the same values recur in the same places, under other ids. A few might by chance."""
    distinct = len(set(one))
    same_places = len(one) == len(other) and distinct == len(set(other)) == len(
        set(zip(one, other, strict=False))
    )
    return same_places and distinct <= 0.9 * len(one)
