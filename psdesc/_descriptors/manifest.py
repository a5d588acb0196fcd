"""What a job needs and no descriptor holds."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, get_args

from psdesc._base.cluster import Cluster
from psdesc._base.errors import CannotRunError, InputError
from psdesc._base.files import unreadable
from psdesc._base.findings import Location
from psdesc._base.rules import SYNTAX
from psdesc._catalog.classes import Dialect, Mode
from psdesc._catalog.optimizers import Optimizer
from psdesc._schema.versions import TARGETS, Target

MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Manifest:
    dialect: Dialect
    target: Target = "2.6"
    cluster: Cluster = field(default_factory=Cluster)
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

    def to_text(self) -> str:
        return (
            json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2, ensure_ascii=False)
            + "\n"
        )


def parse_manifest(text: str, file: str) -> Manifest:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        at = Location(file, getattr(error, "lineno", None))
        raise InputError(SYNTAX.finding(f"Not valid JSON: {getattr(error, 'msg', error)}.", at)) from None
    version = data.get("format_version") if isinstance(data, dict) else None
    if version != FORMAT_VERSION:
        if type(version) is int and version > FORMAT_VERSION:
            message = f"The manifest has format version {version}; this psdesc reads {FORMAT_VERSION}."
            raise unreadable(file, message, "Upgrade psdesc.")
        raise unreadable(
            file, "This is not a manifest of psdesc's.", "Keep descriptors in a folder of their own."
        )
    try:
        return _from_json(data)
    except (TypeError, ValueError, KeyError, CannotRunError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise unreadable(file, f"The manifest is damaged: {cause}.", "Generate the folder again.") from None


def _from_json(data: dict[str, Any]) -> Manifest:
    def checked(key: str, valid: bool) -> Any:
        if not valid:
            raise ValueError(f"`{key}` cannot be {json.dumps(data[key])}")
        return data[key]

    values = {}
    for key, choices in (("dialect", get_args(Dialect)), ("target", TARGETS), ("mode", get_args(Mode))):
        values[key] = checked(key, data[key] in choices)
    for key in ("rank", "geo_step"):
        values[key] = checked(key, type(data[key]) is int and data[key] >= 0)
    for key in ("losses", "slots", "table_names", "files"):
        values[key] = tuple(checked(key, type(data[key]) is list and all(type(x) is str for x in data[key])))
    if data["optimizer"] is not None:
        optimizer = values["optimizer"] = Optimizer(**data["optimizer"])
        kind, *numbers = asdict(optimizer).values()
        checked("optimizer", type(kind) is str and all(type(x) in (int, float) for x in numbers))
    return Manifest(cluster=Cluster(**data["cluster"]), **values)
