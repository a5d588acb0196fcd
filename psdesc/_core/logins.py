"""Masking the passwords of logins. Every finding, report, log and baseline passes through here."""

import functools
import re
from collections.abc import Iterable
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
_SECRET_NAME = r"(?:pass(?:wd|word|phrase)|secret|(?<![a-z])pwd|(?:access|api)[_.-]?key)(?:[_.-]?key)?"
_QUOTE = r"""\\{0,4}["']"""
_BEFORE_A_STRING = (
    # A dict, a printed message, an assignment, or a command as a list of words.
    rf"(?:{_SECRET_NAME}|(?<![a-z])token(?={_QUOTE}\]?\s*[:=]))(?:{_QUOTE}\]?\s*[:=]|\s*(?:: ?str ?=|[:=]))",
    rf"authorization{_QUOTE}\]?\s*[:=]",
    rf"(?:--token|{_SECRET_NAME}){_QUOTE},|sshpass{_QUOTE}, ?{_QUOTE}-p{_QUOTE},",
)
_STRING = (
    r"""(?P<start>[\s(\\]{0,80}?[bfru]{0,2}(?P<quote>\\{0,4}(?:"{3}|'{3}|["'])))"""
    r"(?!(?P=quote)|\$\{\w+\}(?P=quote))(?:(?!(?P=quote))(?:\\.|[^\n])){1,512}"
)
"""What is between the quotes, or up to the line's end. An empty one and a variable hide nothing."""
_PAIR_IN_A_STRING = (
    rf"((?:{_QUOTE}(?:-u|--user){_QUOTE},\s*{_QUOTE}[^\s:]{{1,256}}:)|"
    rf"""(?:(?<![a-z])(?:ugi|user)(?:{_QUOTE}\]?)?\s*[:=]\s*{_QUOTE}[^\s,"']{{1,256}},))[^\s"']+"""
)
"""The password of `user:password` or of Hadoop's `user,password`."""
_PRINTED_SETTING = (
    rf"({_SECRET_NAME}(?: ?[:=] {{1,80}}| {{2,80}}|\t|:|(?<=[._]passwd) ))(?![\s\\\"']|{REDACTED})\S+"
)
"""As a script prints its settings: in YAML, or in a table."""
_STRING_OR_COMMENT = r"""#.*|"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
_MAY_HOLD_ONE = (
    "@",
    "=",
    "ugi",
    "user",
    " -",
    "--",
    "-u",
    "authorization",
    "pass",
    "pwd",
    "secret",
    "key",
    "token",
)
_SHORTEST_KNOWN = 4
"""A shorter password is part of too many words to be masked wherever it stands."""


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I | re.A)


_LOGIN = "|".join(f"({before}){word}" for before, word in _BEFORE_A_PASSWORD)
_NAMED_STRING = f"(?P<name>{'|'.join(_BEFORE_A_STRING)}){_STRING}"


def without_logins(text: str) -> str:
    lowered = text.lower()
    if not any(mark in lowered for mark in _MAY_HOLD_ONE):
        return text
    text = _compiled(_LOGIN).sub(lambda found: found[found.lastindex or 0] + REDACTED, text)
    if '"' not in text and "'" not in text:
        return text
    text = _compiled(_NAMED_STRING).sub(rf"\g<name>\g<start>{REDACTED}", text)
    return _compiled(_PAIR_IN_A_STRING).sub(rf"\1{REDACTED}", text)


def output_without_logins(text: str, passwords: Iterable[str] = ()) -> str:
    """What a user's program printed or raised. It also loses the known `passwords`."""
    for password in passwords:
        if len(password) >= _SHORTEST_KNOWN:
            text = text.replace(password, REDACTED)
    return _compiled(_PRINTED_SETTING).sub(rf"\1{REDACTED}", without_logins(text))


def code_without_logins(source: str) -> str:
    """Python, line for line. Only a string or a comment can hold a login, so all else stays."""
    strings = _compiled(_STRING_OR_COMMENT)
    source = strings.sub(lambda found: _string_without_logins(found[0]), source)
    starts = {found.start() for found in strings.finditer(source)}

    def hidden(found: re.Match[str]) -> str:
        """In `print("password:", word)`, the quote after the name ends a string."""
        return found["name"] + found["start"] + REDACTED if found.start("quote") in starts else found[0]

    return _compiled(_PAIR_IN_A_STRING).sub(rf"\1{REDACTED}", _compiled(_NAMED_STRING).sub(hidden, source))


def _string_without_logins(string: str) -> str:
    return "\n".join(map(output_without_logins, string.split("\n")))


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
