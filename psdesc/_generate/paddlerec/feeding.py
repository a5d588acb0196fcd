"""The data and the reader of a PaddleRec config, and others that would do in their place."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from psdesc._checkpoint.hadoop import PREFIXES as REMOTE_PREFIXES
from psdesc._core.errors import PsdescError
from psdesc._core.files import text_if_any
from psdesc._core.templates import templates_folder
from psdesc._core.wording import listed
from psdesc._generate.paddlerec.scripts import BATCH, Setup
from psdesc._model.paddlerec import config_of

_ADAPTER = "rec_dataset_pipe.py"
_PREFIXES = ("parse_ins_id", "parse_content")


class ConfigEdit(NamedTuple):
    """Keys under `runner` with values that work, and a command that must be run for them."""

    settings: Mapping[str, object]
    command: str | None = None

    def __str__(self) -> str:
        lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in self.settings.items())
        first = f"run `{self.command}`, and " if self.command else ""
        return f"{first}set {listed(lines, most=16)} under `runner`"


def is_remote(path: str) -> bool:
    return path.startswith(REMOTE_PREFIXES)


def data_folder(setup: Setup) -> Path | None:
    """None unless the config names a local one."""
    written = setup.get(setup.trainer.data_key)
    if not isinstance(written, str) or is_remote(written):
        return None
    return setup.path(written, setup.folder if setup.trainer.follows_the_config else None)


def entries(folder: Path | None) -> list[Path]:
    with contextlib.suppress(OSError, ValueError):
        return sorted(folder.iterdir()) if folder else []
    return []


def holds_data(folder: Path | None) -> bool:
    """The trainers take each entry for a file."""
    found = entries(folder)
    return bool(found) and not any(map(os.path.isdir, found))


def pipe_words(setup: Setup) -> list[str]:
    """Of a `pipe_command` that is one plain command. Empty for any other."""
    command = str(setup.get("pipe_command") or "")
    if any(sign in command for sign in "|&;$`~*<>(\n"):
        return []
    with contextlib.suppress(ValueError):
        return shlex.split(command)
    return []


def reader_script(setup: Setup) -> Path | None:
    """The Python file that the `pipe_command` names, where the trainer will look for it."""
    word = next((word for word in pipe_words(setup) if word.endswith(".py")), None)
    name = setup.get("train_reader_path")
    if not word or not setup.trainer.follows_the_config or not isinstance(name, str) or name not in word:
        return setup.path(word) if word else None
    # The trainer puts a whole path in place of that name, wherever in the command it stands.
    before, _, after = word.partition(name)
    return setup.cwd / f"{before}{setup.path(name, setup.folder)}{after}"


def piping_through(setup: Setup, script: Path) -> dict[str, object]:
    """The settings under which the trainer runs that script."""
    settings: dict[str, object] = {"pipe_command": f"{setup.python} {shlex.quote(setup.shown(script))}"}
    name = setup.get("train_reader_path")
    if setup.trainer.follows_the_config and (not isinstance(name, str) or name in setup.shown(script)):
        settings["pipe_command"] = f"{setup.python} {script.name}"
        if name != script.stem:
            settings["train_reader_path"] = script.stem
    return settings


def _neighbours(setup: Setup) -> Iterator[tuple[Path, Setup]]:
    """The configs of the model's folder, those with a `pipe_command` first."""
    found = []
    for file in entries(setup.folder):
        if file.suffix in (".yaml", ".yml") and file.is_file():
            with contextlib.suppress(PsdescError):
                found.append((file, setup._replace(trainer=BATCH, config=config_of(file, setup.folder))))
    yield from sorted(found, key=lambda pair: not pair[1].get("pipe_command"))


def _reader_of(setup: Setup, other: Setup) -> ConfigEdit | None:
    """How `setup` can read its data as `other` does."""
    named = (setup.folder / Path(word).name for word in pipe_words(other) if word.endswith(".py"))
    if script := next(filter(os.path.isfile, named), None):
        prefixes = {key: other.is_on(key) for key in _PREFIXES if other.is_on(key) != setup.is_on(key)}
        return ConfigEdit(piping_through(setup, script) | prefixes)
    name = other.get("train_reader_path")
    if "class RecDataset" not in text_if_any(setup.folder / f"{name}.py"):
        return None
    adapter = setup.folder / _ADAPTER
    settings = {} if name == setup.get("train_reader_path") else {"train_reader_path": name}
    settings |= {"pipe_command": f"{setup.python} {shlex.quote(setup.shown(adapter))}"}
    settings |= {key: False for key in _PREFIXES if setup.is_on(key)}
    if reader_script(setup.changed(settings)) != setup.path(setup.shown(adapter)):
        return None
    copy = shlex.join(["cp", str(templates_folder() / "paddlerec" / _ADAPTER), setup.shown(adapter)])
    return ConfigEdit(settings, None if adapter.is_file() else copy)


def reader_for_the_data(setup: Setup) -> ConfigEdit | None:
    """Another reader than its own: one that a config beside it has for the same data, or its `RecDataset`."""
    folder, own = os.path.normpath(data_folder(setup) or ""), reader_script(setup)
    same = [other for _, other in _neighbours(setup) if os.path.normpath(data_folder(other) or "-") == folder]
    piped = [other for other in same if other.get("pipe_command")]
    for other in (*piped, setup.changed({"pipe_command": None}), *same):
        change = _reader_of(setup, other)
        if change and (not own or not _is_same_file(own, reader_script(setup.changed(change.settings)))):
            return change
    return None


def _is_same_file(one: Path, other: Path | None) -> bool:
    return other is not None and os.path.normpath(one) == os.path.normpath(other)


def sample(setup: Setup) -> tuple[Path, ConfigEdit] | None:
    """A config beside it whose data is there, and how to read that data instead."""
    for file, other in _neighbours(setup):
        if (folder := data_folder(other)) and holds_data(folder) and (reader := _reader_of(setup, other)):
            base = setup.folder if setup.trainer.follows_the_config else setup.cwd
            settings = {setup.trainer.data_key: os.path.relpath(folder, base), **reader.settings}
            return file, ConfigEdit({k: v for k, v in settings.items() if v != setup.get(k)}, reader.command)
    return None
