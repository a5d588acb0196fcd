"""A pull-request comment."""

import re
from dataclasses import replace

from psdesc._report.outcome import Outcome
from psdesc._report.pages import load_template
from psdesc._report.wording import clipped, printable, spans

COMMENT_CHARACTERS = 65_000
"""GitHub refuses a comment of more than 65,536."""
_MOST_FINDINGS = 256
_MESSAGE_CHARACTERS = 2000
# An underscore between letters marks nothing, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.I)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# A code host would notify that user, or link that issue, unless it stands in code.
_REFERENCE = re.compile(r"(@[\w/-]+|#\d+)")


def render(outcome: Outcome) -> str:
    """With too many findings for one comment, the least severe are left out."""
    template = load_template("report.md.j2", autoescape=False, text=_text, code=_code, prose=_prose)
    findings = outcome.report.findings
    ranks = {"error": 0, "warning": 1, "note": 2}
    by_severity = sorted(range(len(findings)), key=lambda index: ranks[findings[index].severity])
    count = min(len(findings), _MOST_FINDINGS)
    while True:
        kept = tuple(findings[index] for index in sorted(by_severity[:count]))
        shown = replace(outcome, report=replace(outcome.report, findings=kept))
        page = template.render(outcome=outcome, sections=shown.sections, left_out=len(findings) - count)
        if len(page) <= COMMENT_CHARACTERS or not count:
            return page
        count = count * 3 // 4


def _escaped(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)


def _code(text: object) -> str:
    return f"<code>{_escaped(text)}</code>"


def _text(text: object) -> str:
    pieces = _REFERENCE.split(str(text))
    return "".join(_code(piece) if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _prose(message: str) -> str:
    pieces = spans(clipped(message, _MESSAGE_CHARACTERS))
    return "".join(_code(piece) if quoted else _text(piece) for piece, quoted in pieces)
