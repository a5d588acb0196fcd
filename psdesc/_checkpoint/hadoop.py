"""`hdfs:` and `afs:` paths through the team's own `hadoop` client, with the calls of an fsspec driver.

Only the commands that Paddle itself gives are used, so that an old client will do. Each starts a JVM.
"""

import errno
import os
import posixpath
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from string import Template
from typing import IO, Any

from psdesc._core.limits import MIB

PREFIXES = ("hdfs:", "afs:")
"""Paddle hands any path that starts so to Hadoop."""
CLIENT_VARIABLE = "PSDESC_HADOOP"
_ADDRESS = re.compile(r"(?:\w+:(?://[^/]*)?)?")
_LISTED = re.compile(
    r"(?P<type>[-d])[-rwxsStT]{9}\S*\s+\S+\s+.*?\s(?P<size>\d+)\s+"
    r"(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d\S*)\s+(?P<name>.+)"
)
_PATTERN_CHARACTERS = re.compile(r"[*?\[\]{}\\]")
_NOISE = re.compile(r"\s+at |\s+\.\.\. \d+ more|.*\b(WARN|INFO|DEPRECATED|SLF4J)")
_ERRORS = {
    "No such file or directory": errno.ENOENT,
    "File exists": errno.EEXIST,
    "already exists": errno.EEXIST,
}


def is_url(text: str) -> bool:
    """Whether it names anything but a plain local path."""
    return "://" in text or text.startswith(PREFIXES)


def client_command(fs_client: Any, environment: Mapping[str, str]) -> list[str] | None:
    """The words before `-ls`. None if there is no client.

    With a descriptor's `fs_client_param`, they name its client if that is here, its address and its login.
    """
    path = environment.get("PATH", os.defpath)
    # Paddle hands the name of its client to a shell.
    words = shlex.split(Template(fs_client.hadoop_bin).safe_substitute(environment)) if fs_client else []
    if words and (own := shutil.which(os.path.expanduser(words[0]), path=path)):  # noqa: PTH111
        words = [own, *words[1:], "fs"]
    else:
        home = environment.get("HADOOP_HOME")
        found = (home and shutil.which("hadoop", path=f"{home}/bin")) or shutil.which("hadoop", path=path)
        words = shlex.split(environment.get(CLIENT_VARIABLE, "")) or ([found] if found else [])
    if not words:
        return None
    if not {"fs", "dfs"} & set(words):
        words.insert(1, "fs")
    if fs_client and fs_client.uri:
        words.append(f"-Dfs.default.name={fs_client.uri}")
    if fs_client and fs_client.user:
        words.append(f"-Dhadoop.job.ugi={fs_client.user},{fs_client.passwd}")
    return words


def without_address(path: str) -> str:
    """`hdfs:/a` and `hdfs://host/a` may well be one place."""
    return _ADDRESS.sub("", path, count=1)


def normalized(path: str) -> str:
    rest = without_address(path)
    return path.removesuffix(rest) + posixpath.normpath("/" + rest.lstrip("/")) if rest[:1] == "/" else path


class HadoopClientError(OSError):
    """What the client said as it failed."""


class HadoopClient:
    """A file that is read or written passes through a temporary one."""

    protocol = "hadoop"

    def __init__(self, command: list[str], environment: Mapping[str, str] | None) -> None:
        self._command = command
        self._environment = None if environment is None else dict(environment)

    def _start(
        self, words: list[str], path: str, stdout: Any, stderr: IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        if _PATTERN_CHARACTERS.search(without_address(path)):
            raise HadoopClientError("Hadoop would take this path for a pattern")
        try:
            command = [*self._command, *words, path]
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=self._environment
            )
        except OSError as error:
            raise HadoopClientError(f"`{self._command[0]}` does not start: {error.strerror}") from None

    def _run(self, words: list[str], path: str, stdout: Any = subprocess.PIPE) -> bytes:
        with tempfile.TemporaryFile() as said, self._start(words, path, stdout, said) as process:
            try:
                printed, _ = process.communicate()
            finally:
                process.kill()
            _require_success(process, said)
        return printed

    def invalidate_cache(self) -> None:
        """Nothing is cached."""

    def ls(self, path: str, detail: bool = True) -> list[dict[str, Any]]:
        lines = map(_LISTED.fullmatch, os.fsdecode(self._run(["-ls"], path)).splitlines())
        return [
            {
                "name": line["name"],
                "type": "directory" if line["type"] == "d" else "file",
                "size": int(line["size"]),
                "mtime": line["time"],
            }
            for line in lines
            if line
        ]

    def info(self, path: str) -> dict[str, Any]:
        return self.info_from(path, self.ls(path))

    @staticmethod
    def info_from(path: str, listed: list[dict[str, Any]]) -> dict[str, Any]:
        """A file is listed as itself, and a folder as what it holds."""
        own = (each for each in listed if without_address(each["name"]) == without_address(path))
        return next(own, {"name": path, "type": "directory", "size": 0})

    def open(self, path: str, mode: str) -> Any:
        if mode == "wb":
            return _Upload(self, path)
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
        try:
            self._run(["-cat"], path, copy)
        except BaseException:
            copy.close()
            raise
        copy.seek(0)
        return copy

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        """The client cannot seek, so this suits the start of a file."""
        with tempfile.TemporaryFile() as said, self._start(["-cat"], path, subprocess.PIPE, said) as process:
            assert process.stdout
            try:
                data = process.stdout.read(end)
                if len(data) < end:
                    _require_success(process, said)
            finally:
                process.kill()
        return data[start:]

    def put_file(self, source: str, path: str) -> None:
        try:
            self._run(["-put", source], path)
        except FileExistsError:
            self.rm(path)
            self._run(["-put", source], path)

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        """An old client makes the parents unasked, and would take `-p` for a name."""
        try:
            self._run(["-mkdir"], path)
        except FileNotFoundError:
            self._run(["-mkdir", "-p"], path)
        except FileExistsError:
            pass

    def mv(self, source: str, target: str) -> None:
        self._run(["-mv", source], target)

    def rm(self, path: str, recursive: bool = True) -> None:
        self._run(["-rmr"], path)

    rm_file = rm


def _require_success(process: "subprocess.Popen[bytes]", said: IO[bytes]) -> None:
    if not process.wait():
        return
    said.seek(0)
    lines = [line for line in said.read(MIB).decode(errors="replace").splitlines() if line.strip()]
    last = next((line for line in reversed(lines) if not _NOISE.match(line)), "")
    # The shell says the same of a missing `java`, with other exit codes.
    for words, number in _ERRORS.items() if process.returncode in (1, 255) else ():
        if words in last:
            raise OSError(number, os.strerror(number))
    raise HadoopClientError(last or f"The client ended with exit code {process.returncode}")


class _Upload:
    def __init__(self, client: HadoopClient, path: str) -> None:
        self._client, self._path = client, path
        self._file = tempfile.NamedTemporaryFile(prefix="psdesc-")  # noqa: SIM115 (see `close`)
        self.write, self.abandon = self._file.write, self._file.close

    def close(self) -> None:
        with self._file:
            self._file.flush()
            self._client.put_file(self._file.name, self._path)
