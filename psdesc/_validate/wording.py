"""Phrases that many findings share."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath

from psdesc._base.findings import Location
from psdesc._base.suggest import suggest
from psdesc._base.wording import listed


def either(items: Iterable[object]) -> str:
    return listed(items, joint="or")


def file_name(file: str | None) -> str:
    return PurePath(file or "").name


def elsewhere(places: Sequence[Location]) -> str:
    """A closing sentence on where else the same mistake is written."""
    names = (file_name(at.file) + (f":{at.line}" if at.line else "") for at in places)
    return f" The same is in {listed(dict.fromkeys(names), quote='')}." if places else ""


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def unknown_class(
    what: str, name: str, valid: Sequence[str], of_any_dialect: Collection[str] = ()
) -> tuple[str, str | None]:
    """The message and the fix for a `name` that Paddle does not register."""
    if not name:
        state = "is not given"
    elif name in of_any_dialect:
        state = f"is `{name}`, a name of the other dialect"
    else:
        state = f"is `{name}`, which Paddle does not register"
    fix = f"Use `{valid[0]}`." if len(valid) == 1 else suggest(name, valid)
    return f"The {what} {state}. Paddle crashes as it starts.", fix
