"""Keeping the file system's password out of baselines, diffs and quoted source lines."""

import re
from collections.abc import Mapping

REDACTED = "<redacted>"

# Loose on purpose: a misspelt key is just what a finding points at.
_KEY = r"pas+_?wo?r?d|pwd|(?<![a-z])(?:pass(?=\W*:)|secret|ugi(?![a-z]))"
_SECRET_NAME = re.compile(_KEY, re.I)
_NOTHING_TO_HIDE = re.compile(r"""\s*(?:""|''|["']?\$\{\w+\}["']?)\s*""")
_NEW_FIELD = re.compile(r"""\s*(?:[}>\]][\s,;]*$|(?:- )?[\w.-]+\s*(?::(?:\s|$)|[{<]\s*$))""")
_PRINTED = re.compile(rb'^( *passwd: )".*"$', re.M)
_PRINTED_FLEET_DESC = re.compile(rb"^fleet_desc: .*", re.M)
_PRINTED_IN_STRING = re.compile(rb'(\\n *passwd: )\\"(?:[^\\]|\\[^n])*')


def names_secret(text: str) -> bool:
    """Whether a field's name or path, or the text of a block, may stand for a password."""
    return bool(_SECRET_NAME.search(text))


def without_passwords(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Descriptors as psdesc prints them, as they would be if the password were empty."""

    def blank(data: bytes) -> bytes:
        data = _PRINTED.sub(rb'\1""', data)
        return _PRINTED_FLEET_DESC.sub(lambda line: _PRINTED_IN_STRING.sub(rb'\1\\"\\"', line[0]), data)

    return {name: blank(data) for name, data in files.items()}


def redacted_lines(text: str) -> list[str]:
    """The lines of a descriptor or a YAML file, fit to be shown.

    The file may well not parse, so where a value ends cannot be trusted: the rest of the key's line is
    hidden, and so is every line up to one that clearly starts another field.
    """
    aliases = re.findall(rf"""(?:{_KEY})\w*["']?\s*:\s*\*([\w-]+)""", text, re.I)
    anchors = "".join(rf"|&{alias}(?![\w-])" for alias in set(aliases))
    # A TrainerDesc's `fleet_desc` is a whole file in one string, escaped or split in any way.
    key = re.compile(rf"""(?:{_KEY}|fleet_desc(?=\s*:?\s*(?:["']|$)){anchors})(?:\w*["']?\s*:)?""", re.I)
    lines = text.split("\n")
    open_at: int | None = None
    for number, line in enumerate(lines):
        content = line.lstrip()
        indent = len(line) - len(content)
        if open_at is not None and content:
            if indent > open_at or not _NEW_FIELD.match(line):
                lines[number] = line[:indent] + REDACTED
                continue
            open_at = None
        found = key.search(line)
        if found and not _NOTHING_TO_HIDE.fullmatch(line, found.end()):
            lines[number] = f"{line[: found.end()]} {REDACTED}"
        if found and not content.startswith("#"):
            open_at = indent
    return lines
