"""The source line under a finding."""

from pathlib import Path

from psdesc._base.errors import PsdescError
from psdesc._base.files import read_text
from psdesc._base.findings import Finding
from psdesc._base.limits import DESCRIPTOR_BYTES
from psdesc._descriptors.secrets import FILE_SYSTEM, REDACTED, redacted_lines
from psdesc._report.wording import clipped, printable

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
        return redacted_lines(read_text(path, limit=DESCRIPTOR_BYTES)) if path.is_file() else []
    except (PsdescError, OSError, ValueError):
        return []
