"""Phrases that the messages of several packages share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(items: Iterable[object], quote: str = "`", joint: str = "and", *, most: int = 4) -> str:
    """ "`a`, `b` and `c`". Past `most` the rest is counted, unless it is only one."""
    words = [f"{quote}{item}{quote}" for item in items]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"
