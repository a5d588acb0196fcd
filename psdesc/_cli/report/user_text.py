"""Users' text and source lines, made safe to show. Each format adds its own escaping to this."""

import re
from collections.abc import Iterator
from pathlib import Path

from psdesc._core.errors import PsdescError
from psdesc._core.files import read_text
from psdesc._core.findings import Finding
from psdesc._core.limits import DESCRIPTOR_BYTES
from psdesc._core.logins import code_without_logins
from psdesc._job.descriptors.secrets import FILE_SYSTEM, REDACTED, redacted_lines

# Controls, line separators, direction overrides, lone surrogates and the two that XML forbids.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A backtick inside a name does not end the span.
_CODE_SPAN = re.compile(r"(?<![\w`])`(?! )(.{1,400}?)`(?![\w`])")


def printable(text: object) -> str:
    """One line, in which every character that could move a cursor is written as its escape."""
    line = str(text)
    return line if line.isprintable() else _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], line)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def spans(text: object) -> Iterator[tuple[str, bool]]:
    """The printable pieces of a message, each with whether it stood in backticks."""
    for index, piece in enumerate(_CODE_SPAN.split(printable(text))):
        yield piece, index % 2 == 1


LINE_CHARACTERS = 160


class Excerpts:
    """Reads each file once."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}

    def of(self, finding: Finding) -> str:
        """Empty where there is nothing to quote: the file is binary, generated, or lives only in git."""
        if not finding.file or not finding.line:
            return ""
        if finding.file not in self._lines:
            self._lines[finding.file] = _read(Path(finding.file))
        lines = self._lines[finding.file]
        line = lines[finding.line - 1].strip() if 0 < finding.line <= len(lines) else ""
        # A field there may be the password under any name.
        if FILE_SYSTEM in (finding.field or "") and REDACTED not in line:
            return ""
        return printable(clipped(line, LINE_CHARACTERS).replace("\t", " "))


def _read(path: Path) -> list[str]:
    try:
        # A pipe has been read already, and would block.
        text = read_text(path, limit=DESCRIPTOR_BYTES) if path.is_file() else ""
    except (PsdescError, OSError, ValueError):
        return []
    return code_without_logins(text).split("\n") if path.suffix == ".py" else redacted_lines(text)
