"""Which sources made a saved program, and whether they have changed since."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._core.files import read_text, real_path, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import YAML_BYTES
from psdesc._core.wording import listed
from psdesc._model.call_stacks import CALL_STACK, findable, users_files
from psdesc._model.model import Model
from psdesc._model.paddlerec import config_of
from psdesc._model.rules import PROGRAM_STALE

SOURCES_FILE = "sources.json"
FORMAT_VERSION = 1


class Source(NamedTuple):
    path: Path
    sha256: str
    keys: Sequence[str] | None = None
    """Of a config, those that the model read. The others do not count."""


def source_of(path: Path, keys: Sequence[str] | None = None) -> Source:
    if keys is None:
        # Python source may declare any encoding, and only a change in it matters here.
        lines = path.read_bytes().decode("utf-8-sig", "backslashreplace").splitlines()
        content = [line.rstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
    else:
        config = config_of(path, path.parent)
        content = [json.dumps(config.get(key), default=str) for key in keys]
    return Source(path, hashlib.sha256("\n".join(content).encode()).hexdigest(), keys)


def sources_in_call_stacks(model: Model) -> list[Source]:
    """Of a model that was built just now."""
    files = {
        findable(file, program.file)
        for program in model.programs
        for stack in {tuple(op.attrs.get(CALL_STACK, ())) for block in program.blocks for op in block.ops}
        for file in users_files(stack)
    }
    return [source_of(Path(file)) for file in sorted(files) if os.path.isfile(file)]  # noqa: PTH113


def sources_file(sources: Iterable[Source], folder: Path) -> dict[str, bytes]:
    """For a program in `folder`. A source that is reached only through the root would not travel with it."""
    folder = real_path(folder)
    entries = [
        {**source._asdict(), "path": Path(os.path.relpath(real_path(source.path), folder)).as_posix()}
        for source in sources
        if real_path(source.path).parts[:2] == folder.parts[:2]
    ]
    text = json.dumps({"format_version": FORMAT_VERSION, "sources": entries}, indent=2) + "\n"
    return {SOURCES_FILE: text.encode()} if entries else {}


def recorded_sources(folder: Path) -> list[Source]:
    file = folder / SOURCES_FILE
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return []
    try:
        content: Any = json.loads(read_text(file, limit=YAML_BYTES))
        return [
            Source(real_path(folder / x["path"]), x["sha256"], x["keys"] and [*map(str, x["keys"])])
            for x in content["sources"]
        ]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise unreadable(file, "This list of sources is damaged.", "Export the program again.") from None


def stale_findings(folder: Path) -> list[Finding]:
    """Sources that are not there are passed over: CI may hold only the saved program."""
    present = (old for old in recorded_sources(folder) if old.path.is_file())
    changed = [os.path.relpath(old.path) for old in present if source_of(old.path, old.keys) != old]
    if not changed:
        return []
    message = f"The program saved in {folder} is stale: {listed(changed)} changed after it was exported."
    return [PROGRAM_STALE.finding(message, Location(changed[0]), fix="Export the program again.")]
