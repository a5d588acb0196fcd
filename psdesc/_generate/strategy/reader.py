"""A strategy file, or the same settings in a dict."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from psdesc._core.catalog.tables import Dialect
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._core.settings import Setting, Unknown, Values
from psdesc._core.wording import nearest, suggest
from psdesc._core.yaml_tree import YamlNode, from_python, read_config
from psdesc._generate.strategy.keys import strategy_keys
from psdesc._generate.strategy.live import LiveSettings, settings_of
from psdesc._generate.strategy.rules import OTHER_DIALECT, UNKNOWN_KEY
from psdesc._generate.strategy.wrong_place import misplaced, other_file
from psdesc._guest.live import plain_strategy

_ENVIRONMENT_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORDS: dict[Dialect, str] = {"one_ps": "runner.fs_client.passwd", "pslib": "pslib.fs_passwd"}
_TABLE_SECTIONS: dict[Dialect, str] = {"one_ps": "table_parameters", "pslib": "pslib"}
_READ_ONLY_BY: dict[Dialect, tuple[str, ...]] = {
    "one_ps": (
        "table_parameters",
        "stat_var_names",
        "runner.fs_client",
        "runner.local_sparse",
        "runner.dump_fields",
        "runner.dump_fields_path",
        "runner.dump_param",
    ),
    "pslib": ("pslib", "runner.device_worker"),
}


class Strategy(NamedTuple):
    """A strategy, read and typed."""

    values: Values
    dialect: Dialect
    tables: Mapping[str, Values]
    """The sections that are named after a parameter. Their unknown keys are not reported yet."""
    folder: Path
    """What paths in it are relative to."""
    findings: tuple[Finding, ...]
    objections: tuple[Finding, ...] = ()
    """What PaddleRec's loader raises on, in the file as a whole."""
    tried_on_model: bool = False
    """The model's own code was run on this file, so it is known what that makes of the optimizer's values."""
    live: bool = False
    """It was a `DistributedStrategy`, which PaddleRec's mapping of the YAML has not touched."""

    @property
    def thread_num(self) -> Setting:
        return self.values.settings.get("runner.thread_num") or self.values.get("runner.train_thread_num", 1)


def read_strategy(source: object, *, needs_password: bool = False) -> Strategy:
    """Raises `InputError` with every wrong value. An unset password variable is empty unless it is needed."""
    if hasattr(source, "a_sync_configs"):
        source = settings_of(plain_strategy(source))
    objections: list[Finding] = []
    if isinstance(source, Mapping):
        root, file, folder = from_python(dict(source)), None, Path()
    elif isinstance(source, str | os.PathLike):
        (root, objections), file, folder = read_config(Path(source)), os.fspath(source), Path(source).parent
    else:
        raise cannot_run(f"A strategy is a path or a dict, not a {type(source).__name__}.")
    keys = strategy_keys(pslib=_has_pslib(root))
    if file and (refusal := other_file(root, keys, file)):
        raise refusal
    values = Values(root, keys, Location(file))
    dialect: Dialect = values.value("runner.dialect", "one_ps")
    unknown = [found for key in values.unknown if (found := unknown_key(key, values))]
    if values.mistakes:
        raise InputError(*values.mistakes, *unknown)
    _resolve_password(values, _PASSWORDS[dialect], needed=needs_password)
    return Strategy(
        values=values,
        dialect=dialect,
        tables=values.named.get(_TABLE_SECTIONS[dialect], {}),
        folder=folder,
        findings=(*getattr(source, "findings", ()), *unknown, *_other_dialect(values, dialect)),
        objections=tuple(objections),
        live=isinstance(source, LiveSettings),
    )


def _has_pslib(root: YamlNode) -> bool:
    return any("pslib" in node.content for node in (root, *root.content.values()) if node.kind == "map")


def unknown_key(
    key: Unknown, values: Values, table: str | None = None, *, refused: bool = False
) -> Finding | None:
    """`values` are those that `key` was found among."""
    if "passwd" in key.section.keys:
        # Inside braces, YAML takes the rest of an unquoted password for a key.
        message = "`runner.fs_client` has a key that nothing reads, so it is dropped."
        hint = f"Its keys are {', '.join(key.section.keys)}. Put quotes around the password."
        return UNKNOWN_KEY.finding(message, key.at._replace(field="runner.fs_client"), fix=hint)
    if not refused and (moved := misplaced(key, values)):
        return replace(moved, table=table)
    if key.section.open:
        likely = nearest(key.name, key.section.keys, cutoff=0.82)
        if not likely or abs(len(likely) - len(key.name)) > 2 or likely.endswith("_thread_num"):
            return None
    message = (
        f"Paddle refuses the key `{key.name}`."
        if refused
        else f"Nothing reads `{key.name}`, so it is dropped."
    )
    fix = suggest(key.name, key.section.keys)
    return UNKNOWN_KEY.finding(message, key.at, fix=fix, table=table, severity="error" if refused else None)


def _other_dialect(values: Values, dialect: Dialect) -> list[Finding]:
    other: Dialect = "pslib" if dialect == "one_ps" else "one_ps"
    fix = "Set `runner.dialect: pslib`, or remove it." if other == "pslib" else "Use the keys under `pslib`."
    written = [key for key in _READ_ONLY_BY[other] if key in values.sections or values.value(key)]
    if dialect == "pslib" and values.value("runner.sync_mode", "async") != "async":
        written.append("runner.sync_mode")
    message = f"is read only by the {other} dialect, and this strategy is {dialect}, so it is dropped."
    return [OTHER_DIALECT.finding(f"`{key}` {message}", values.where(key), fix=fix) for key in written]


def _resolve_password(values: Values, key: str, *, needed: bool) -> None:
    setting = values.get(key, "")
    if variable := _ENVIRONMENT_VARIABLE.fullmatch(setting.value.strip()):
        if needed and variable[1] not in os.environ:
            message = f"The password comes from the environment variable {variable[1]}, which is not set."
            raise cannot_run(message, setting.at, fix="Set it. Only writing descriptors needs it.")
        values.settings[key] = setting._replace(value=os.environ.get(variable[1], ""))
