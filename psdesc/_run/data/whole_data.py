"""All of the user's data. It is parsed once into a temporary file, from which each pass streams it."""

import contextlib
import io
import pickle
import tempfile
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from psdesc._checkpoint.hadoop import is_url
from psdesc._checkpoint.storage import StoredPath
from psdesc._checkpoint.workers import cores
from psdesc._core.arguments import OnProgress
from psdesc._core.errors import cannot_run
from psdesc._core.files import unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import MIB
from psdesc._job.descriptors.manifest import Dataset
from psdesc._job.inputs import DataOptions
from psdesc._job.job import Job
from psdesc._model import data_files
from psdesc._model.graph import Variable
from psdesc._run.data.batches import slots_of
from psdesc._run.data.examples import Examples, parse_text

_BLOCK_BYTES = 4 * MIB
_MOST_THREADS = 4
"""One thread reads the lines, and keeps no more than these busy."""


class _DataFile(NamedTuple):
    name: str
    source: Path | StoredPath

    def blocks(self) -> Iterator[bytes]:
        """Of whole lines."""
        source: Any = self.source
        if isinstance(source, Path):
            yield from data_files.lines_of(source, self.name, _BLOCK_BYTES)
            return
        with source.reading() as stream, io.BufferedReader(stream, MIB) as buffered:
            yield from data_files.lines_in(buffered, self.name, _BLOCK_BYTES)


def _files(given: Any) -> list[_DataFile]:
    """Of a folder, in the order of their names. Hadoop's marks and checksums start with `_` and `.`."""
    path = StoredPath.of("data", given)
    remote = is_url(str(given))
    if not remote and (str(given) == data_files.STANDARD_INPUT or not Path(given).is_dir()):
        return [_DataFile(data_files.shown_name(Path(given)), Path(given))]
    if not path.entry().is_folder:
        return [_DataFile(path.shown, path)]
    files = [e.path for name, e in path.entries().items() if not e.is_folder and name[0] not in "._"]
    return [_DataFile(file.shown, file if remote else Path(file.shown)) for file in files]


class WholeData:
    """The examples of one job's data, in order."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._blocks = 0
        self._starts: list[int] = []
        self._names: list[str] = []
        self.count = 0
        self.has_ids = False
        self.findings: list[Finding] = []

    def start_file(self, name: str, first: int) -> None:
        self._starts.append(first)
        self._names.append(name)

    def add(self, examples: Examples) -> None:
        try:
            pickle.dump(examples, self._spool, pickle.HIGHEST_PROTOCOL)
            self._spool.flush()
        except OSError as error:
            message = f"Cannot keep the parsed data: {error.strerror}."
            raise cannot_run(message, Location(tempfile.gettempdir()), fix="Set `TMPDIR`.") from None
        self._blocks += 1
        self.count += len(examples)
        self.has_ids = bool(examples.ids)

    def at(self, number: int) -> Location:
        """The line of an example."""
        index = bisect(self._starts, number) - 1
        return Location(self._names[index], number - self._starts[index] + 1) if self._names else Location()

    def blocks(self) -> Iterator[Examples]:
        """As they were parsed. Only one pass can run at a time."""
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._blocks))

    def batches(self, size: int) -> Iterator[Examples]:
        """Only the last may be shorter."""
        rest = None
        for block in self.blocks():
            block = rest.followed_by(block) if rest else block
            whole = len(block) - len(block) % size
            yield from (block.part(start, start + size) for start in range(0, whole, size))
            rest = block.part(whole, len(block))
        if rest:
            yield rest


def held_data(examples: Examples) -> WholeData:
    """For a few examples that come from no file."""
    data = WholeData(io.BytesIO())
    data.add(examples)
    return data


def data_slots(job: Job) -> list[Variable]:
    """In the data's order. Raises `CannotRunError` if that is not known, or a feed is not among them."""
    assert job.model
    for program in job.programs[1:]:
        slots_of(job.model, program)
    return slots_of(job.model, job.programs[0])


@contextlib.contextmanager
def whole_data(options: DataOptions, job: Job, on_progress: OnProgress | None) -> Iterator[WholeData]:
    """Raises `InputError` for a line that does not fit the job's slots, and if there is none."""
    slots, files = data_slots(job), _files(options.data)
    own = job.descriptors.manifest.dataset if job.descriptors.manifest else Dataset()
    has_ids = options.parse_ins_id or own.parse_ins_id
    prefixes = [has_ids, options.parse_content or own.parse_content].count(True)

    def parse(text: bytes, at: Location, numbers: range) -> Examples:
        parsed = parse_text(text, at, slots, prefixes)
        lines = text.decode(errors="replace").split("\n")[:-1] if has_ids else ()
        return Examples(
            parsed, np.arange(numbers.start, numbers.stop), [line.split(None, 2)[1] for line in lines]
        )

    threads = min(cores(), _MOST_THREADS)
    with tempfile.TemporaryFile() as spool:
        data, waiting, count = WholeData(spool), deque[Future[Examples]](), 0
        with ThreadPoolExecutor(threads) as pool:
            for done, file in enumerate(files):
                name, blocks, start = file.name, file.blocks(), count
                if options.reader:
                    reader = data_files.PipeCommand(options.reader)
                    blocks = data_files.through_reader(blocks, name, reader, _BLOCK_BYTES)
                    name = data_files.output_name(name)
                data.start_file(name, start)
                with contextlib.closing(blocks):  # type: ignore[type-var]
                    for block in blocks:
                        text = block if block.endswith(b"\n") else block + b"\n"
                        numbers = range(count, count + text.count(b"\n"))
                        waiting.append(pool.submit(parse, text, Location(name, count - start + 1), numbers))
                        count = numbers.stop
                        if len(waiting) > threads:
                            data.add(waiting.popleft().result())
                        if on_progress:
                            on_progress(f"reading data, {count:,} lines", done, len(files))
            for future in waiting:
                data.add(future.result())
        if not count:
            message = (
                "The reader gives no line for this data." if options.reader else "There is no line here."
            )
            raise unreadable(StoredPath.of("data", options.data).shown, message)
        local = (file.source for file in files if isinstance(file.source, Path))
        data.findings += list(filter(None, map(data_files.misnamed, local)))[:1]
        yield data
