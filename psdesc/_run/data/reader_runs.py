"""One run of a dataset's reader on one file, as Paddle would run it, with its output checked as it comes."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from isal import igzip, isal_zlib

from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import MIB
from psdesc._model.data_files import LINE_BYTES, PipeCommand
from psdesc._model.graph import Variable
from psdesc._run.data.examples import SlotValues, parse_text

_INPUT_BYTES, _BLOCK_BYTES = MIB // 4, 2 * MIB
"""A block of the output costs some time for each slot, whatever its size."""
_LOOK_S = 0.1
_STDERR_BYTES = MIB // 16
_GZIP_ERRORS: Any = (EOFError, isal_zlib.error, igzip.BadGzipFile)


class DatasetReader(NamedTuple):
    pipe: PipeCommand
    environment: Mapping[str, str]
    slots: Sequence[Variable]
    """Empty if its output is no MultiSlot text."""
    prefixes: int


OnBlock = Callable[[bytes, int, Mapping[str, SlotValues]], None]
"""Called with lines of the output, the number of the first, and their values."""


@dataclass
class ReaderRun:
    lines_in: int = 0
    stored_bytes: int = 0
    """Those of the file that held `lines_in`."""
    reached_the_end: bool = False
    """Of the file, so that `lines_in` are all of its lines."""
    lines_out: int = 0
    output_ended: bool = False
    was_cut_off: bool = False
    status: int = 0
    stderr: str = ""
    is_damaged_gzip: bool = False
    misfits: list[Finding] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return not (self.was_cut_off or self.status or self.is_damaged_gzip or self.misfits)

    @property
    def lines_read(self) -> int:
        """A reader that did not finish has shown only the lines that it answered."""
        return self.lines_in if self.is_whole else min(self.lines_in, self.lines_out)


def run_reader(
    reader: DatasetReader,
    file: Path,
    on_block: OnBlock,
    goes_on: Callable[[ReaderRun], bool],
    *,
    most_lines: int | None = None,
) -> ReaderRun:
    """`goes_on` is asked several times a second. Raises `OSError` if the file or the shell is not there."""
    run = ReaderRun()
    with file.open("rb") as stored, tempfile.TemporaryFile() as stderr, ThreadPoolExecutor(3) as threads:
        process: Any = subprocess.Popen(
            reader.pipe.words,
            cwd=reader.pipe.folder,
            env=reader.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )
        jobs = [
            threads.submit(_feed, _chunks(run, stored, file.suffix == ".gz", most_lines), process.stdin),
            threads.submit(_check, run, reader, process.stdout, on_block),
            threads.submit(process.wait),
        ]
        while wait(jobs, _LOOK_S).not_done:
            if not run.was_cut_off and ((run.misfits and not run.output_ended) or not goes_on(run)):
                run.was_cut_off = True
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        for job in jobs:
            job.result()
        was_killed = not run.output_ended or (run.was_cut_off and process.returncode == -signal.SIGKILL)
        if process.returncode and not was_killed:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_BYTES))
            run.status, run.stderr = process.returncode, stderr.read().decode(errors="replace")
    return run


def _chunks(run: ReaderRun, stored: IO[bytes], is_packed: bool, most_lines: int | None) -> Iterator[bytes]:
    unpack: Any = igzip.IGzipFile
    source: Any = unpack(fileobj=stored) if is_packed else stored
    last = b"\n"
    try:
        while not run.was_cut_off and (chunk := source.read1(_INPUT_BYTES)):
            last, count = chunk[-1:], chunk.count(b"\n")
            if most_lines and run.lines_in + count >= most_lines:
                yield chunk[: len(chunk) - len(chunk.split(b"\n", most_lines - run.lines_in)[-1])]
                return
            run.lines_in, run.stored_bytes = run.lines_in + count, stored.tell()
            yield chunk
    except _GZIP_ERRORS:
        run.is_damaged_gzip = True
    run.reached_the_end = not (run.was_cut_off or run.is_damaged_gzip)
    if run.reached_the_end and last != b"\n":
        run.lines_in += 1


def _feed(chunks: Iterator[bytes], pipe: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), pipe:
        pipe.writelines(chunks)
    for _ in chunks:  # to count the lines that a dead reader has missed
        pass


def _check(run: ReaderRun, reader: DatasetReader, pipe: IO[bytes], on_block: OnBlock) -> None:
    def take(text: bytes) -> None:
        first = run.lines_out + 1
        try:
            if reader.slots:
                on_block(text, first, parse_text(text, Location("", first), reader.slots, reader.prefixes))
        except InputError as error:
            run.misfits = list(error.findings)
        run.lines_out += text.count(b"\n")

    rest = b""
    with pipe:
        while not run.misfits and not run.output_ended:
            chunk = pipe.read(_BLOCK_BYTES)
            run.output_ended = len(chunk) < _BLOCK_BYTES
            text = rest + chunk
            end = text.rfind(b"\n") + 1
            rest = text[end:] if len(text) - end <= LINE_BYTES else b""
            if end:
                take(text[:end])
            elif text and not rest:
                take(text + b"\n")
    if rest and not run.was_cut_off and not run.misfits:
        take(rest + b"\n")
