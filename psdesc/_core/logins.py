"""Masking the passwords of logins. Every finding, report, log and baseline passes through here."""

import functools
import re
from typing import Any

REDACTED = "<redacted>"

_WORD = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s`]+?(?=["']?(?:[\s`]|$)))"""
_BEFORE_A_PASSWORD = (
    # afs://user:password@host. A port before a path is none.
    (r"(?:://|\b(?:hdfs|afs):/?)[^\s/:@]{0,256}:", r"(?!\d{1,5}/)[^\s`]{1,512}(?=@)"),
    # Hadoop's user,password
    (r"""(?<![a-z])ugi["']?(?: ?[=:] ?| )["']?[^\s,]{0,256},""", _WORD),
    (r"""(?<![a-z])user["']?: *["']?[^\s,]{1,256},""", _WORD),
    # The options of a command, and the query of an address.
    (r"""(?:\s-u|--user)[ =]["']?[^\s:]{1,256}:""", _WORD),
    (r"--pass(?:wd|word)? |sshpass -p ?|Authorization: \w{1,16} ", _WORD),
    (r"(?:(?:pass(?:wd|word)|secret)[\w.-]{0,16}|pwd|(?:access|api)[_.]?key|token)=", _WORD),
)
_MAY_HOLD_ONE = ("@", "=", "ugi", "user", " -", "--", "authorization")


@functools.cache
def _logins() -> re.Pattern[str]:
    return re.compile("|".join(f"({before}){word}" for before, word in _BEFORE_A_PASSWORD), re.I | re.A)


def without_logins(text: str) -> str:
    lowered = text.lower()
    if not any(mark in lowered for mark in _MAY_HOLD_ONE):
        return text
    return _logins().sub(lambda found: found[found.lastindex or 0] + REDACTED, text)


def masked(field: str, value: Any) -> Any:
    """The `value` of a field or a key, or any data that JSON can hold, fit to be shown or stored."""
    if isinstance(value, dict):
        return {masked("", key): masked(str(key), item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(masked(field, item) for item in value)
    if not isinstance(value, str):
        return value
    if field.endswith("passwd"):
        return REDACTED
    if field.endswith(("user", "ugi")) and "," in value:
        return f"{without_logins(value.partition(',')[0])},{REDACTED}"
    return without_logins(value)
