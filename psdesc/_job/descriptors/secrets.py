"""Keeping passwords out of baselines, diffs and quoted source lines, which may not even parse."""

import functools
import re

from psdesc._core.logins import REDACTED as REDACTED
from psdesc._core.logins import masked, without_logins
from psdesc._core.schema.parser import UnknownField
from psdesc._core.schema.printer import quoted

FILE_SYSTEM = "fs_client"
"""Part of the path of every field beside the password, in a descriptor and in a strategy."""

# Loose on purpose: a misspelt key is just what a finding points at. Unicode case folding is slow to compile.
_KEY = r"(?a:pas+(?:_word|[wd][a-z]{0,4})|[ps]wo?r?d|(?<![a-z])(?:secret|(?:pass|pw|ugi)(?![a-z_])))|密码"
_IN_ADDRESS = r"://[^\s/:]+(?=:\S{1,256}@)"
# As in a block that the schema lacks, a `hadoop -D hadoop.job.ugi=...` command, or `afs://user:word@host`.
_SECRET_INSIDE = rf"(?:{_KEY})\w{{0,32}}\s*[:=]|{_IN_ADDRESS}"
_NOTHING_TO_HIDE = re.compile(r"""\s*(?:""|''|["']?\$\{\w+\}["']?)\s*""")
_NEW_FIELD = re.compile(r"""\s*(?:[}>\]][\s,;]*$|(?:- )?[\w.-]+\s*(?::(?:\s|$)|[{<]\s*$))""")
_ALIAS = re.compile(r":\s*\*")
_ESCAPE = re.compile(rb'\\(?:[0-3][0-7]{2}|[nrt"\\])')
"""Those that the printer writes."""
_PRINTED_STRING = re.compile(r'^( *(\w+): )"(.*)"$', re.M)


def may_hold_secret(path: str, value: str) -> bool:
    """Whether the value of the field at `path` must not be shown."""
    return bool(
        re.search(_KEY, path, re.I) or re.search(_SECRET_INSIDE, value, re.I) or masked(path, value) != value
    )


def _unescaped(found: re.Match[bytes]) -> bytes:
    return found[0].decode("unicode_escape").encode("latin-1")


def printed_without_logins(text: str, keeps: tuple[str, ...] = ()) -> str:
    @functools.cache
    def line(start: str, field: str, escaped: str) -> str:
        value = _ESCAPE.sub(_unescaped, escaped.encode()).decode(errors="replace")
        if field == "fleet_desc":
            return start + quoted(printed_without_logins(value, keeps))
        return start + quoted(value if field in keeps else masked(field, value))

    return _PRINTED_STRING.sub(lambda found: line(*found.groups()), text)


def without_password_parts(unknown: tuple[UnknownField, ...], text: str) -> tuple[UnknownField, ...]:
    """After a stray quote, the rest of a password can pass for the name of a field."""
    if not any(FILE_SYSTEM in field.path for field in unknown):
        return unknown
    lines = redacted_lines(text)

    def shown(field: UnknownField) -> UnknownField:
        block, _, name = field.path.rpartition(".")
        is_hidden = FILE_SYSTEM in block and field.line and name not in lines[field.line - 1]
        return field._replace(path=f"{block}.{REDACTED}") if is_hidden else field

    return tuple(map(shown, unknown))


def redacted_lines(text: str) -> list[str]:
    """The lines of a descriptor or a YAML file, fit to be shown.

    The file may well not parse, so where a value ends cannot be trusted: the rest of the key's line is
    hidden, and so is every line up to one that clearly starts another field.
    """
    aliases = (
        re.findall(rf"""(?:{_KEY})\w*["']?\s*:\s*\*([\w-]+)""", text, re.I) if _ALIAS.search(text) else []
    )
    anchors = "".join(rf"|&{alias}(?![\w-])" for alias in set(aliases))
    # A TrainerDesc's `fleet_desc` is a whole file in one string, escaped or split in any way.
    fleet_desc = r"""fleet_desc(?=\s*:?\s*(?:["']|$))"""
    key = re.compile(rf"""(?:{_KEY}|{_IN_ADDRESS}|{fleet_desc}{anchors})(?:\w*["']?\s*:)?""", re.I)
    # A large descriptor repeats a few lines many times.
    lines = list(map(functools.cache(without_logins), text.split("\n")))
    keys = {line: found for line in set(lines) if (found := key.search(line))}
    open_at: int | None = None
    for number, line in enumerate(lines):
        if open_at is None and line not in keys:
            continue
        content = line.lstrip()
        indent = len(line) - len(content)
        if open_at is not None and content:
            if indent > open_at or not _NEW_FIELD.match(line):
                lines[number] = line[:indent] + REDACTED
                continue
            open_at = None
        found = keys.get(line)
        if found and not _NOTHING_TO_HIDE.fullmatch(line, found.end()):
            lines[number] = f"{line[: found.end()]} {REDACTED}"
        if found and not content.startswith("#"):
            open_at = indent
    return lines
