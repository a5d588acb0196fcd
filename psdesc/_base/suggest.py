from collections import Counter
from collections.abc import Iterable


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
