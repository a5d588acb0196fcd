from collections.abc import Iterable


def nearest(name: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """The choice that `name` is most likely a misspelling of."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str | None:
    """A fix for an unknown name: the nearest valid one, or else the list."""
    valid = list(choices)
    if match := nearest(name, valid):
        return f"Did you mean `{match}`?"
    shown = ", ".join(f"`{choice}`" for choice in valid[:12])
    return f"Use one of {shown}{', ...' if len(valid) > 12 else '.'}" if valid else None
