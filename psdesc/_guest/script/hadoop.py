"""The commands of `hadoop fs` that training scripts use, on the local stand-ins of their paths."""

from __future__ import annotations

import glob
import gzip
import shutil
import sys
from pathlib import Path

from psdesc._guest.script.journal import record
from psdesc._guest.script.remote import local_path

_COPIES = {
    **dict.fromkeys(("-get", "-copyToLocal"), (True, False)),
    **dict.fromkeys(("-put", "-copyFromLocal"), (False, True)),
    **dict.fromkeys(("-cp", "-mv"), (True, True)),
}
"""Whether the sources are remote, and whether the target is."""


def main() -> None:
    words = [word for word in sys.argv[2:] if not word.startswith("-D")]
    command, *rest = words[next((i for i, word in enumerate(words) if word.startswith("-")), 0) :] or [""]
    flags = [word for word in rest if word.startswith("-") and word != "-"]
    try:
        _run(command, flags, [word for word in rest if word not in flags])
    except OSError as error:
        sys.exit(f"{command[1:]}: {error.strerror or error}")


def _local(path: str, *, reading: bool = False) -> Path:
    return Path(local_path(path, reading=reading, remote=True))


def _found(path: str) -> list[Path]:
    matches = sorted(map(Path, glob.glob(str(_local(path, reading=True)))))  # noqa: PTH207
    if not matches:
        raise FileNotFoundError(f"`{path}': No such file or directory")
    return matches


def _run(command: str, flags: list[str], paths: list[str]) -> None:
    if command in _COPIES:
        _copy(command, paths[:-1] or paths, paths[-1] if paths[1:] else ".")
    elif command == "-test":
        local = _local(paths[0], reading=True)
        sys.exit(
            not (local.is_dir() if "-d" in flags else local.is_file() if "-f" in flags else local.exists())
        )
    elif command == "-ls":
        for path in paths:
            _list(path)
    elif command in ("-cat", "-text"):
        for file in (file for path in paths for file in _found(path)):
            with (gzip.open if command == "-text" and file.suffix == ".gz" else open)(file, "rb") as stream:
                shutil.copyfileobj(stream, sys.stdout.buffer)
    elif command in ("-mkdir", "-touchz"):
        for local in map(_local, paths):
            local.parent.mkdir(parents=True, exist_ok=True)
            local.mkdir(exist_ok=True) if command == "-mkdir" else local.touch()
    elif command in ("-rm", "-rmr"):
        for found in (found for path in paths for found in glob.glob(str(_local(path)))):  # noqa: PTH207
            _remove(Path(found))
    else:
        record("remote", path=f"hadoop fs {command}", mapped=False, lacking=True, at=None)
        sys.exit(f"A rehearsal has no stand-in for `hadoop fs {command}`.")


def _remove(local: Path) -> None:
    shutil.rmtree(local) if local.is_dir() else local.unlink()


def _list(path: str) -> None:
    for match in _found(path):
        shown = path.rstrip("/") if path == glob.escape(path) else f"{path.rpartition('/')[0]}/{match.name}"
        entries = (
            {f"{shown}/{e.name}": e for e in sorted(match.iterdir())} if match.is_dir() else {shown: match}
        )
        for name, entry in entries.items():
            kind = "d" if entry.is_dir() else "-"
            sys.stdout.write(f"{kind}rw-r--r-- 1 user group {entry.stat().st_size} 2000-01-01 00:00 {name}\n")


def _copy(command: str, sources: list[str], destination: str) -> None:
    from_remote, to_remote = _COPIES[command]
    target = _local(destination) if to_remote else Path(destination)
    target.parent.mkdir(parents=True, exist_ok=True)
    for source in (each for path in sources for each in (_found(path) if from_remote else [Path(path)])):
        place = target / source.name if target.is_dir() else target
        if str(source) == "-":
            place.write_bytes(sys.stdin.buffer.read())
        elif source.is_dir():
            shutil.copytree(source, place)
        else:
            shutil.copyfile(source, place)
        if command == "-mv":
            _remove(source)
