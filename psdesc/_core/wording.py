"""Phrases that the messages of several packages share, and suggestions for a misspelt name."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath

from psdesc._core.findings import Location


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def listed(items: Iterable[object], quote: str = "`", joint: str = "and", *, most: int = 4) -> str:
    """ "`a`, `b` and `c`". Past `most` the rest is counted, unless it is only one."""
    words = [f"{quote}{item}{quote}" for item in items]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def either(items: Iterable[object]) -> str:
    return listed(items, joint="or")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def unknown_class(
    what: str, name: str, valid: Sequence[str], of_any_dialect: Collection[str] = ()
) -> tuple[str, str | None]:
    """A clause and the fix for a `name` that Paddle does not register."""
    if not name:
        state = "is not given"
    elif name in of_any_dialect:
        state = f"is `{name}`, a name of the other dialect"
    else:
        state = f"is `{name}`, which Paddle does not register"
    return f"the {what} {state}", f"Use `{valid[0]}`." if len(valid) == 1 else suggest(name, valid)


def nearest(name: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """The choice that `name` is most likely a misspelling of."""
    letters = Counter(name.lower())

    def shares_enough(choice: str) -> bool:
        needed = cutoff * (len(name) + len(choice)) / 2
        return min(len(name), len(choice)) >= needed and (letters & Counter(choice)).total() >= needed

    # Most keys of a user's own are nowhere near, and then difflib need not be loaded.
    by_lower_case = {choice.lower(): choice for choice in choices if shares_enough(choice.lower())}
    if not by_lower_case:
        return None
    from difflib import get_close_matches

    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str | None:
    """A fix for an unknown name: the nearest valid one, or else the list."""
    valid = list(choices)
    if match := nearest(name, valid):
        return f"Did you mean `{match}`?"
    shown = ", ".join(f"`{choice}`" for choice in valid[:12])
    return f"Use one of {shown}{', ...' if len(valid) > 12 else '.'}" if valid else None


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
