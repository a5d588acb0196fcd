"""What a job needs and no descriptor holds, and which files of a folder psdesc wrote."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, get_args

from psdesc._core.arguments import Cluster
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.catalog.tables import Dialect, Mode
from psdesc._core.errors import InputError
from psdesc._core.files import read_text, unreadable
from psdesc._core.findings import Location
from psdesc._core.folders import one_writer, replace_files
from psdesc._core.limits import CLUSTER_ROLES, DESCRIPTOR_BYTES
from psdesc._core.rules import SYNTAX, UNREADABLE_FILE
from psdesc._core.schema.messages import TARGETS, Target

MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 1
_MEND = "Restore it from version control, or generate the folder again."


class Dataset(NamedTuple):
    """How the job reads its data. Only what is set goes into the file."""

    batch_size: int = 0
    parse_ins_id: bool = False
    parse_content: bool = False


class Manifest(NamedTuple):
    """What no descriptor holds."""

    dialect: Dialect
    target: Target = "2.6"
    cluster: Cluster = Cluster()
    rank: int = 0
    mode: Mode = "async"
    geo_step: int = 0
    losses: tuple[str, ...] = ()
    """As `--loss` takes them: `NAME`, or `INDEX:NAME` with several programs."""
    slots: tuple[str, ...] = ()
    optimizer: Optimizer | None = None
    """What trainers apply themselves, in geo and gpubox modes."""
    table_names: tuple[str, ...] = ()
    """The parameter behind each sparse table, by id. PSLib descriptors do not name them."""
    files: tuple[str, ...] = ()
    """The files that psdesc wrote beside the manifest, and so may replace."""
    dataset: Dataset = Dataset()
    wiring: tuple[str, ...] = ()
    """What each dense parameter reads, as digests. Empty where that is not known."""
    global_scope: bool = False
    """A rehearsal saw the script give the global scope to each of a geo job's several programs."""
    text: str = ""
    """The file that this was read from, if any."""

    def to_text(self) -> str:
        apart = ("text", "dataset", "wiring", "global_scope")
        values = {key: value for key, value in self._asdict().items() if key not in apart}
        values |= {key: value for key, value in self.dataset._asdict().items() if value}
        values |= {"cluster": asdict(self.cluster), "optimizer": self.optimizer and self.optimizer._asdict()}
        values |= {"wiring": self.wiring} if self.wiring else {}
        values |= {"global_scope": True} if self.global_scope else {}
        return json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2, ensure_ascii=False) + "\n"

    def line_of(self, key: str) -> int | None:
        return _line_of(key, self.text or self.to_text())


def _line_of(key: str, text: str) -> int | None:
    """Of a dotted key. No name occurs twice in a manifest."""
    found = re.search(rf'"{key.rpartition(".")[2]}"\s*:', text)
    return text.count("\n", 0, found.start()) + 1 if found else None


def parse_manifest(text: str, file: str) -> Manifest:
    """Keys that it does not know are passed over, so that a later release can add some."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        at = Location(file, getattr(error, "lineno", None))
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "a value is too long or too deep"
        raise InputError(SYNTAX.finding(f"Not valid JSON: {cause}.", at, fix=_MEND)) from None
    version = data.get("format_version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        message = "This is not a manifest of psdesc's."
        raise unreadable(file, message, "Keep descriptors in a folder of their own.")
    if version > FORMAT_VERSION:
        message = f"The manifest has format version {version}; this psdesc reads {FORMAT_VERSION}."
        at = Location(file, _line_of("format_version", text))
        raise InputError(UNREADABLE_FILE.finding(message, at, fix="Upgrade psdesc."))
    return _Reader(data, text, file).manifest()


class _Reader(NamedTuple):
    data: dict[str, Any]
    text: str
    file: str

    def manifest(self) -> Manifest:
        counts = {
            role: self._whole(f"cluster.{role}", least, CLUSTER_ROLES)
            for role, least in (("servers", 1), ("trainers", 1), ("heter_trainers", 0))
        }
        return Manifest(
            dialect=self._choice("dialect", get_args(Dialect)),
            target=self._choice("target", TARGETS),
            cluster=Cluster(**counts),
            rank=self._whole("rank", 0, CLUSTER_ROLES),
            mode=self._choice("mode", get_args(Mode)),
            geo_step=self._whole("geo_step", 0, sys.maxsize),
            losses=self._names("losses"),
            slots=self._names("slots"),
            optimizer=None if self.data.get("optimizer", {}) is None else self._optimizer(),
            table_names=self._names("table_names"),
            files=self._names("files"),
            dataset=Dataset(
                self._whole("batch_size", 1, sys.maxsize) if "batch_size" in self.data else 0,
                *map(self._switch, Dataset._fields[1:]),
            ),
            wiring=self._names("wiring") if "wiring" in self.data else (),
            global_scope=self._switch("global_scope"),
            text=self.text,
        )

    def _optimizer(self) -> Optimizer:
        def is_number(value: Any) -> bool:
            return type(value) is float or (type(value) is int and abs(value) <= sys.maxsize)

        names = (name for name in Optimizer._fields if name != "kind")
        numbers = {name: float(self._value(f"optimizer.{name}", "a number", is_number)) for name in names}
        return Optimizer(kind=self._value("optimizer.kind", "a name", lambda x: type(x) is str), **numbers)

    def _switch(self, key: str) -> bool:
        return key in self.data and self._value(key, "true or false", lambda x: type(x) is bool)

    def _choice(self, key: str, choices: Sequence[str]) -> Any:
        return self._value(key, f"one of {', '.join(map(json.dumps, choices))}", lambda x: x in choices)

    def _whole(self, key: str, least: int, most: int) -> int:
        wanted = f"a whole number from {least} to {most:,}"
        return int(self._value(key, wanted, lambda x: type(x) is int and least <= x <= most))

    def _names(self, key: str) -> tuple[str, ...]:
        wanted = "a list of names"
        return tuple(self._value(key, wanted, lambda x: type(x) is list and all(type(y) is str for y in x)))

    def _value(self, key: str, wanted: str, is_valid: Callable[[Any], bool]) -> Any:
        value: Any = self.data
        for step in key.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        if not is_valid(value):
            at = Location(self.file, _line_of(key, self.text), key)
            message = f"The manifest is damaged: `{key}` must be {wanted}."
            raise InputError(UNREADABLE_FILE.finding(message, at, fix=_MEND))
        return value


_OURS = re.compile(r"\w+(\.\d+)?\.(prototxt|pb)|model\.jsonl|program/(\d+/)?\w+\.\w+")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the descriptors in `folder`."""
    with one_writer([folder]):
        replace_files(folder, files, owned=written_files(folder))


def written_files(folder: Path) -> list[str]:
    """What psdesc wrote there: the manifest, and what that lists. Raises for one that is someone else's."""
    path = folder / MANIFEST_FILE
    if not path.is_file():
        return []
    text = read_text(path, limit=DESCRIPTOR_BYTES) if path.stat().st_size else ""
    try:
        names = parse_manifest(text, str(path)).files
    except InputError:
        # One of ours that a merge conflict or an edit has damaged still names its files.
        if text and not (re.search(r'"format_version":\s*1\b', text) and '"dialect"' in text):
            raise
        names = tuple(re.findall(r'"([^"\n]+)"', text))
    return [MANIFEST_FILE, *dict.fromkeys(filter(_OURS.fullmatch, names))]
