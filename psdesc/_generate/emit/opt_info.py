"""Paddle's `opt_info` dict, read with care: it may come from anywhere."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from psdesc._core.errors import InputError
from psdesc._core.files import read_bytes
from psdesc._core.findings import Finding, Location, Rule
from psdesc._core.limits import DESCRIPTOR_BYTES
from psdesc._core.schema.messages import Message, is_repeated, new_message
from psdesc._core.wording import suggest
from psdesc._generate.emit.rules import OPTION_DROPPED, OPTION_REFUSED
from psdesc._job.descriptors.reader import parse_document


class OptInfo:
    def __init__(self, values: Mapping[str, Any], *, as_written: bool, lines: Mapping[str, Location]) -> None:
        self.values, self.as_written, self.lines = values, as_written, lines
        self.findings: list[Finding] = []

    def at(self, key: str) -> Location:
        return self.lines.get(key) or self.lines.get("device_worker") or Location(field=f"opt_info.{key}")

    def say(self, key: str, message: str, fix: str | None = None, rule: Rule = OPTION_DROPPED) -> None:
        self.findings.append(rule.finding(message, self.at(key), fix=fix))

    def refusal(self, key: str, message: str, fix: str | None = None) -> InputError:
        return InputError(OPTION_REFUSED.finding(message, self.at(key), fix=fix))

    def choice(self, key: str, default: str, choices: Iterable[str]) -> str:
        value, valid = self.values.get(key) or default, list(choices)
        if value not in valid:
            raise self.refusal(key, f"Paddle has no `{key}` named `{value}`.", suggest(str(value), valid))
        return str(value)

    def mapping(self, key: str, value: object) -> Mapping[Any, Any]:
        if value is not None and not isinstance(value, Mapping):
            raise self.refusal(key, f"`{key}` takes a dict, not a {type(value).__name__}.")
        return value or {}

    def assign(self, message: Message, field: str, value: Any, key: str | None = None) -> None:
        """Set a field, or extend a repeated one. `key` is the option to blame."""
        repeated = is_repeated(message.DESCRIPTOR.fields_by_name[field])
        if repeated and isinstance(value, str) and len(value) > 1:
            if not self.as_written:
                self.say(
                    key or field, f"Paddle reads `{value}` as {len(value)} one-letter names.", "Give a list."
                )
            value = [value] if self.as_written else list(value)
        self.convert(
            key or field,
            lambda: getattr(message, field).extend(value) if repeated else setattr(message, field, value),
        )

    def convert(self, key: str, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (TypeError, ValueError, OverflowError) as error:
            raise self.refusal(key, f"`{key}` has a value that its field cannot hold: {error}.") from None

    def fleet_desc(self) -> Message:
        """As our own message, whether it is given as one, as Paddle's, as text or as a path; or None."""
        source = self.values.get("fleet_desc")
        if source is None:
            return None
        if hasattr(source, "SerializePartialToString"):
            return self.own_copy("fleet_desc", source, "PSParameter")
        if isinstance(source, os.PathLike):
            data, file = read_bytes(Path(source), limit=DESCRIPTOR_BYTES), os.fspath(source)
        elif isinstance(source, str):
            data, file = source.encode(errors="replace"), "fleet_desc"
        else:
            raise self.refusal(
                "fleet_desc", f"`fleet_desc` takes a message, text or a Path, not a {type(source).__name__}."
            )
        document = parse_document(data, file, "fleet")
        if document.unknown:
            raise InputError(document.unknown[0].finding(OPTION_REFUSED, file))
        return document.message

    def own_copy(self, key: str, source: Any, name: str) -> Message:
        message, descriptor = new_message("pslib", name), getattr(source, "DESCRIPTOR", None)
        if (
            descriptor is None
            or descriptor.name != name
            or descriptor.file.package not in ("paddle", "psdesc.pslib")
        ):
            raise self.refusal(
                key, f"`{key}` takes PSLib's `{name}`, not a {type(source).__name__} of another schema."
            )
        message.MergeFromString(source.SerializePartialToString())
        return message
