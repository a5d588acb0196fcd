"""The reader's output for all of a launch's files, or for as much of them as fits a time budget."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._check.validation.data import SAMPLED_LINES, check_data
from psdesc._core.errors import CannotRunError
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted, listed
from psdesc._model.data_files import DataText
from psdesc._model.multislot import SLOT_TYPES
from psdesc._model.reader_failures import RUN_IT_ALONE, reader_failure
from psdesc._model.rules import READER_FAILS
from psdesc._processes.cluster import ClusterRun
from psdesc._processes.supervisor import ClusterError
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.capture import Capture, data_feed_of, slots_of
from psdesc._run.rehearsal.launch import DATA_BUDGET_S, READER, Event, Launch, OnPhase

_REPEATED_READERS = 4
_MKTEMP_SUFFIX = "?" * 6


class DataFile(NamedTuple):
    reader: int
    name: str
    """As the script lists it."""
    path: str
    size: int | None
    """None if it is not at hand."""


class Coverage(NamedTuple):
    """How much of the data was read. A file that two readers read counts twice."""

    files: int = 0
    files_read: int = 0
    """Whole or in part."""
    files_read_whole: int = 0
    lines: int = 0
    lines_read: int = 0
    is_estimate: bool = False
    """`lines` is worked out from the sizes of the files."""

    def sentence(self) -> str:
        files = f"{self.files_read:,} of {counted(self.files, 'file')}"
        if partly := self.files_read - self.files_read_whole:
            files += f" ({partly:,} in part)"
        if self.is_estimate and not self.lines:
            return f"Read {files}."
        rounded = round(self.lines, 3 - len(str(self.lines)))
        total = (
            f"about {max(rounded, self.lines_read):,} lines"
            if self.is_estimate
            else counted(self.lines, "line")
        )
        return f"Read {files} and {self.lines_read:,} of {total}."


class _Reading(ClusterRun):
    def __init__(
        self, folder: Path, roles: Sequence[str], timeout_s: float, on_bytes: Callable[[int], None]
    ) -> None:
        super().__init__(folder, roles, timeout_s=timeout_s)
        self._on_bytes, self._total = on_bytes, 0
        self._bytes: dict[int, int] = {}

    def take(self, event: Event) -> None:
        if event["kind"] != "bytes_read":
            super().take(event)
            return
        self._total += max(0, event["count"] - self._bytes.get(event["file"], 0))
        self._bytes[event["file"]] = max(event["count"], self._bytes.get(event["file"], 0))
        self._on_bytes(self._total)


def _spread(items: list[DataFile]) -> list[DataFile]:
    """In an order of which every start is spread over the whole list."""
    bits = len(items).bit_length()
    return [item for _, item in sorted((f"{index:0{bits}b}"[::-1], item) for index, item in enumerate(items))]


class DataCheck:
    """Of the datasets that one launch has fed."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._datasets: list[Event] = []
        """One for each distinct reader."""
        self._readers: list[dict[str, Any]] = []
        self._faulty = {name for event in launch.all("files") for name, _ in event["faults"]}
        self.files = self._list_files()
        self.coverage = Coverage(len(self.files), is_estimate=bool(self.files))

    def _list_files(self) -> list[DataFile]:
        launch = self.launch
        indexes: dict[tuple[str, ...], int] = {}
        by_reader: dict[int, dict[str, DataFile]] = {}
        datasets = {(e["text"], e["files"]): e for e in launch.all("dataset") if e["files"]}
        for dataset in datasets.values():
            surroundings = launch.kept(dataset["surroundings"])
            key = (dataset["text"], surroundings["cwd"], *dataset["prefixes"])
            if key not in indexes:
                reader = _reader_of(dataset, surroundings)
                # Datasets that differ only in their batch size, say, share a reader.
                if reader not in self._readers:
                    self._readers.append(reader)
                    self._datasets.append(dataset)
                indexes[key] = self._readers.index(reader)
            index = indexes[key]
            own = by_reader.setdefault(index, {})
            for name, local in launch.kept(dataset["files"]).items():
                if (path := str(Path(surroundings["cwd"], local))) not in own:
                    own[path] = DataFile(index, name, path, _size_of(launch.seen(path)))
        lists = (_spread(list(own.values())) for own in by_reader.values())
        return [file for file in chain.from_iterable(zip_longest(*lists)) if file]

    def run(self, captured: Capture | None, timeout_s: float, on_phase: OnPhase | None) -> list[Finding]:
        """Sets `coverage`."""
        from psdesc._checkpoint.workers import cores

        launch, files = (
            self.launch,
            [file for file in self.files if file.size and file.name not in self._faulty],
        )
        if not files:
            self.coverage = self._coverage({})
            return list(self._of_what_was_not_read({}))
        firsts = {file.reader: file.path for file in reversed(files)}
        repeats = [(i, path) for i, path in sorted(firsts.items()) if self._readers[i]["command"] != "cat"]
        repeats = repeats[:_REPEATED_READERS]
        roles = [f"{READER} {rank}" for rank in range(min(cores(), len(files) + len(repeats)))]
        plan = {
            "readers": self._readers,
            "files": [(file.reader, file.path, file.size) for file in files],
            "repeats": repeats,
            "roles": len(roles),
            "budget_s": math.inf if launch.input.all_data else DATA_BUDGET_S,
        }
        total = sum(file.size or 0 for file in files)

        def on_bytes(done: int) -> None:
            if on_phase:
                on_phase("data", f"{done * 20 // total * 5}% read" if launch.input.all_data else "reading")

        run = _Reading(
            launch.next_folder(plan), roles, math.inf if launch.input.all_data else timeout_s, on_bytes
        )
        try:
            results = list(launch.run_next(run).values())
        except ClusterError as error:
            message = f"The reader did not get through the data. {error.finding.message}"
            return [READER_FAILS.finding(message, _reader_place(launch, self._datasets[0]), fix=RUN_IT_ALONE)]
        except CannotRunError as error:
            return list(error.findings)
        numbered = sorted((int(index), run) for result in results for index, run in result["runs"].items())
        runs = {files[index]: run for index, run in numbered}
        self.coverage = self._coverage(runs)
        found = list(self._of_the_runs(runs))
        for result in results:
            found += (each for repeat in result["repeats"] for each in self._of_a_repeat(repeat))
            for index, number, line in result["extremes"]:
                dataset, name = self._datasets[files[index].reader], f"`{files[index].name}`"
                misfits = _misfits(captured, dataset, [(number, line)])
                found += (_in_output(launch, dataset, name, each) for each in misfits if each.line)
        return [*found, *self._of_what_was_not_read(runs)]

    def _coverage(self, runs: dict[DataFile, Any]) -> Coverage:
        empty = sum(1 for file in self.files if file.size == 0)
        counted_whole = {file: run for file, run in runs.items() if run["reached_the_end"]}
        lines = sum(run["lines_in"] for run in counted_whole.values())
        others = [file for file in self.files if file.size != 0 and file not in counted_whole]
        if stored := sum(run["stored_bytes"] for run in runs.values()):
            lines_per_byte = sum(run["lines_in"] for run in runs.values()) / stored
            lines += round(lines_per_byte * sum(file.size or 0 for file in others))
        return Coverage(
            files=len(self.files),
            files_read=empty + sum(1 for run in runs.values() if run["is_whole"] or run["lines_read"]),
            files_read_whole=empty + sum(1 for run in runs.values() if run["is_whole"]),
            lines=lines,
            lines_read=sum(run["lines_read"] for run in runs.values()),
            is_estimate=any(file.size for file in others),
        )

    def _of_the_runs(self, runs: dict[DataFile, Any]) -> Iterator[Finding]:
        """The first file of each kind of fault, in the order of their names."""
        by_fault: dict[object, list[tuple[str, Finding]]] = {}
        any_output = any(run["lines_out"] for run in runs.values())
        for file, run in sorted(runs.items(), key=lambda item: item[0].name):
            for fault, finding in self._faults(file, run, any_output=any_output):
                same = by_fault.setdefault((fault, finding.field), [])
                if not same or same[-1][0] != file.name:
                    same.append((file.name, finding))
        for (_, first), *later in by_fault.values():
            more = f" The same goes for {listed(name for name, _ in later)}." if later else ""
            yield replace(first, message=first.message + more)

    def _faults(self, file: DataFile, run: Any, *, any_output: bool) -> Iterator[tuple[str, Finding]]:
        launch, dataset, name = self.launch, self._datasets[file.reader], f"`{file.name}`"
        at = launch.place(dataset["at"])
        if run["is_damaged_gzip"]:
            message = f"The gzip data of {name} is cut short or damaged. Paddle only logs that, and goes on."
            yield "gzip", rules.NO_DATA.finding(message, at, fix="Copy or pack that file again.")
        elif run["status"]:
            size = f", where the file has {run['lines_in']:,}" if run["reached_the_end"] else ""
            after = f" after {counted(run['lines_out'], 'line')} of output{size}" if run["lines_out"] else ""
            yield "exit", _failure(launch, dataset, name + after, run["status"], run["stderr"])
        elif run["misfits"]:
            yield from (
                ("misfit", _in_output(launch, dataset, name, Finding(**each))) for each in run["misfits"]
            )
        elif run["is_whole"] and not run["lines_out"] and run["lines_in"] and any_output:
            message = f"The reader prints nothing for the {counted(run['lines_in'], 'line')} of {name}."
            yield "silent", rules.NO_DATA.finding(message, at, fix=RUN_IT_ALONE, severity="warning")

    def _of_a_repeat(self, repeat: dict[str, Any]) -> Iterator[Finding]:
        at = _reader_place(self.launch, self._datasets[repeat["reader"]])
        said = "Run twice on the same lines, the reader gives other ids for"
        lost = (
            "Each file and each pass starts a new reader, so what was learnt for an id is never found again."
        )
        if repeat["salted"]:
            message = f"{said} {listed(repeat['salted'])}: Python salts `hash()` anew in each process. {lost}"
            fix = "Use a fixed hash such as `zlib.crc32`, or start `pipe_command` with `PYTHONHASHSEED=0`."
            yield rules.UNSTABLE_IDS.finding(message, at, fix=fix)
        elif repeat["renamed"]:
            fix = "Work out each id from the value alone, or from a vocabulary that is saved."
            yield rules.UNSTABLE_IDS.finding(f"{said} {listed(repeat['renamed'])}. {lost}", at, fix=fix)
        elif repeat["random"]:
            message = f"{said} {listed(repeat['random'])}, as if it drew them at random."
            fix = "That is sound for negative samples and for sampled lines. A feature's id must not change."
            yield rules.UNSTABLE_IDS.finding(message, at, fix=fix, severity="warning")

    def _of_what_was_not_read(self, runs: dict[DataFile, Any]) -> Iterator[Finding]:
        if any(not run["is_whole"] and (run["status"] or run["misfits"]) for run in runs.values()):
            return
        sound = [file for file in self.files if file.name not in self._faulty]
        if any(file.size and (file not in runs or runs[file]["was_cut_off"]) for file in sound):
            message = (
                f"Not all of the data fits the budget of {DATA_BUDGET_S:g} s. {self.coverage.sentence()}"
            )
            yield rules.DATA_SAMPLED.finding(message, fix="`--all-data` reads everything.")
        if absent := [file.name for file in sound if file.size is None]:
            message = f"Not read, since it is remote or was gone when the script ended: {listed(absent)}."
            yield rules.DATA_SAMPLED.finding(message)


def _size_of(file: Path) -> int | None:
    try:
        return file.stat().st_size if file.is_file() else None
    except OSError:
        return None


def _reader_of(dataset: Event, surroundings: dict[str, Any]) -> dict[str, Any]:
    """As `readers.py` takes it."""
    feed, dtypes = data_feed_of(dataset), {kind: dtype for dtype, kind in SLOT_TYPES.items()}
    slots = feed.multi_slot_desc.slots
    is_text = not feed.so_parser_name and all(slot.type in dtypes for slot in slots)
    return {
        "command": (feed.pipe_command or "cat").strip(),
        "cwd": surroundings["cwd"],
        "environment": surroundings["environment"],
        "slots": [(s.name, list(s.shape), dtypes[s.type], 0 if s.is_dense else 1) for s in slots if is_text],
        "prefixes": len(dataset["prefixes"]),
    }


def _reader_place(launch: Launch, dataset: Event) -> Location:
    return launch.place((dataset["reader"], None) if dataset["reader"] else dataset["at"])


def _failure(launch: Launch, dataset: Event, where: str, status: int, stderr: str) -> Finding:
    cause, at, fix = reader_failure(status, stderr)
    message = launch.without_logins(f"The reader fails on {where}, which Paddle only logs: {cause}.")
    return READER_FAILS.finding(message, launch.place(at) if at else _reader_place(launch, dataset), fix=fix)


def _in_output(launch: Launch, dataset: Event, name: str, finding: Finding) -> Finding:
    message = f"Line {finding.line} of what the reader makes of {name} does not fit. {finding.message}"
    at = _reader_place(launch, dataset)
    return replace(finding, message=message, file=at.file, line=at.line)


def _misfits(captured: Capture | None, dataset: Event, lines: list[tuple[int, str]]) -> list[Finding]:
    """Of numbered lines of a reader's output, against the model."""
    feed = data_feed_of(dataset)
    if not captured or not captured.descriptors or feed.so_parser_name:
        return []
    model = captured.model._replace(slots=slots_of(feed))
    if not {var.name for program in model.programs for var in program.feeds}.issuperset(model.slots):
        return []
    text = DataText("", [(Location("", number), line) for number, line in lines], len(dataset["prefixes"]))
    try:
        return check_data(text, model, captured.descriptors)
    except CannotRunError:  # a feed of a type that Paddle has refused already
        return []


def trained_sample_findings(launch: Launch, captured: Capture | None) -> Iterator[Finding]:
    """Of what the readers gave to Paddle itself. Those files may be gone by now."""
    checked: set[tuple[str, bytes]] = set()
    for dataset in launch.all("dataset"):
        for kept in sorted(launch.folder.glob(dataset["output_prefix"] + _MKTEMP_SUFFIX)):
            source, output, stderr, status = (
                _read(kept, suffix) for suffix in ("", ".out", ".err", ".status")
            )
            file = source.decode(errors="replace").strip()
            name = f"`{launch.place((file, None)).file}`" if file.startswith("/") else "a packed file"
            if int(status.strip() or 0):
                yield _failure(launch, dataset, name, int(status), stderr.decode(errors="replace"))
            elif (dataset["text"], output) not in checked:
                checked.add((dataset["text"], output))
                # A line that lacks its end may have been cut off as the run ended.
                whole = output if status else output[: output.rfind(b"\n") + 1]
                lines = [line.decode(errors="replace") for line in whole.splitlines()[:SAMPLED_LINES]]
                for finding in _misfits(captured, dataset, list(enumerate(lines, 1))):
                    if finding.line:
                        yield _in_output(launch, dataset, name, finding)
                    elif launch.ending and launch.ending.how == "failed":  # else it fed another program
                        made = launch.place(dataset["at"])
                        yield replace(finding, file=made.file, line=made.line)


def _read(kept: Path, suffix: str) -> bytes:
    file = kept.with_name(kept.name + suffix)
    return file.read_bytes() if file.exists() else b""
