"""Phrases that many findings share."""

from collections.abc import Collection, Sequence
from pathlib import PurePath

from psdesc._base.findings import Location
from psdesc._base.wording import listed, sentence, unknown_class


def file_name(file: str | None) -> str:
    return PurePath(file or "").name


def elsewhere(places: Sequence[Location]) -> str:
    """A closing sentence on where else the same mistake is written."""
    names = (file_name(at.file) + (f":{at.line}" if at.line else "") for at in places)
    return f" The same is in {listed(dict.fromkeys(names), quote='')}." if places else ""


def unregistered(
    what: str, name: str, valid: Sequence[str], known: Collection[str]
) -> tuple[str, str | None]:
    """The message and the fix for the class of a table, an accessor, a rule or a service."""
    cause, fix = unknown_class(what, name, valid, known)
    return f"{sentence(cause)}. Paddle crashes as it starts.", fix
