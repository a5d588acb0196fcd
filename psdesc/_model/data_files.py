"""The lines of a job's data: from a file, a folder or standard input, and through its reader."""

import contextlib
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from psdesc._core.errors import InputError, cannot_run
from psdesc._core.files import GZIP_START, names_in, opened, read_lines, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import MIB
from psdesc._core.rules import LOADER_REFUSES
from psdesc._model.call_stacks import findable
from psdesc._model.reader_failures import reader_failure
from psdesc._model.rules import READER_FAILS

LINE_BYTES = 16 * MIB
STANDARD_INPUT = "-"
_FILES = 16
"""Of a folder, spread over it."""
_READER_SECONDS = 300


class PipeCommand(NamedTuple):
    """A `pipe_command`."""

    command: str
    folder: Path = Path()

    @property
    def words(self) -> list[str]:
        return ["bash", "-o", "pipefail", "-c", self.command]


class DataText(NamedTuple):
    """A sample of what Paddle's data feed is given."""

    name: str
    lines: list[tuple[Location, str]]
    prefixes: int = 0
    """How many of an instance id and a content come before the slots."""
    misnamed: tuple[Finding, ...] = ()
    """The files that were read by their content, and that Paddle reads by their suffix."""


def read_data(path: Path, *, limit: int, prefixes: int = 0, reader: PipeCommand | None = None) -> DataText:
    """Up to `limit` lines. Raises `InputError` if there is none, or if the `reader` fails."""
    files = [path]
    if str(path) != STANDARD_INPUT and path.is_dir():
        files = [file for name in names_in(path) if (file := path / name).is_file() and file.stat().st_size]
        files = files[:: len(files) // _FILES + 1]
    lines: list[tuple[Location, str]] = []
    for file in files:
        name = shown_name(file)
        own = list(islice(lines_of(file, name), -(-limit // len(files))))
        if reader:
            name, own = output_name(name), _piped(own, name, reader)[:limit]
        lines += [(Location(name, n), line.decode(errors="replace")) for n, line in enumerate(own, 1)]
    if not lines:
        empty = "The folder has no file with a line in it." if files != [path] else "The file is empty."
        raise unreadable(path, "The reader gives no line for this data." if reader and files else empty)
    return DataText(str(path), lines, prefixes, tuple(filter(None, map(misnamed, files))))


def shown_name(file: Path) -> str:
    return "<stdin>" if str(file) == STANDARD_INPUT else str(file)


def output_name(name: str) -> str:
    return f"<the reader's output for {name}>"


def misnamed(file: Path) -> Finding | None:
    if not file.is_file():
        return None
    with opened(file) as stream:
        gzipped = stream.read(len(GZIP_START)) == GZIP_START
    if gzipped == (file.suffix == ".gz"):
        return None
    if gzipped:
        message = "This is a gzip file, but Paddle unpacks only names that end in `.gz`, and aborts on it."
    else:
        message = "This is plain text, but Paddle unpacks it for its name, and gets no line and no error."
    fix = f"Name it {file.name + '.gz' if gzipped else file.stem}."
    return LOADER_REFUSES.finding(message, Location(str(file)), fix=fix)


def lines_of(file: Path, name: str, at_least: int = 0) -> Iterator[bytes]:
    """As `read_lines` gives them."""
    if str(file) == STANDARD_INPUT:
        yield from read_lines(sys.stdin.buffer, name, gzipped=False, line_bytes=LINE_BYTES, at_least=at_least)
        return
    with opened(file) as stream:
        yield from lines_in(stream, name, at_least)


def lines_in(stream: io.BufferedReader, name: str, at_least: int) -> Iterator[bytes]:
    """Packed or not, whatever the name."""
    gzipped = stream.peek(len(GZIP_START)).startswith(GZIP_START)
    return read_lines(stream, name, gzipped=gzipped, line_bytes=LINE_BYTES, at_least=at_least)


def through_reader(lines: Iterable[bytes], name: str, reader: PipeCommand, at_least: int) -> Iterator[bytes]:
    """Its output for a whole file, as it comes. Raises `InputError` if the reader fails."""

    def feed(pipe: IO[bytes]) -> None:
        with contextlib.suppress(BrokenPipeError), pipe:
            pipe.writelines(lines)

    with tempfile.TemporaryFile() as stderr, ThreadPoolExecutor(1) as thread:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        try:
            process: Any = subprocess.Popen(reader.words, cwd=reader.folder, **pipes)
        except OSError as error:
            raise cannot_run(f"The reader did not run: {error.strerror}.") from None
        fed = thread.submit(feed, process.stdin)
        try:
            yield from read_lines(
                process.stdout, output_name(name), gzipped=False, line_bytes=LINE_BYTES, at_least=at_least
            )
            process.wait()
        finally:
            # What the shell has started ends at its next write.
            process.stdout.close()
            process.kill()
            process.wait()
        fed.result()
        if process.returncode:
            stderr.seek(0)
            raise _reader_error(process.returncode, stderr.read(), name, reader)


def _piped(lines: list[bytes], name: str, reader: PipeCommand) -> list[bytes]:
    try:
        done = subprocess.run(
            reader.words,
            input=b"".join(lines),
            cwd=reader.folder,
            capture_output=True,
            timeout=_READER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no end after {_READER_SECONDS} s"
        raise cannot_run(f"The reader did not run: {cause}.") from None
    if done.returncode:
        raise _reader_error(done.returncode, done.stderr, name, reader)
    return list(read_lines(io.BytesIO(done.stdout), name, gzipped=False, line_bytes=LINE_BYTES))


def _reader_error(status: int, stderr: bytes, name: str, reader: PipeCommand) -> InputError:
    cause, at, fix = reader_failure(status, stderr.decode(errors="replace"))
    place = Location(findable(at[0], str(reader.folder / "reader")), at[1]) if at else Location(name)
    return InputError(READER_FAILS.finding(f"The reader fails on {name}: {cause}.", place, fix=fix))
