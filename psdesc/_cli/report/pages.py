"""The Markdown and HTML reports, from their templates."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jinja2
from markupsafe import Markup, escape

from psdesc._cli.report.evaluation import charts_of, exhibits_of
from psdesc._cli.report.outcome import Outcome, place_of, tally
from psdesc._cli.report.reading import MOST_FOLLOWERS, for_reading
from psdesc._cli.report.smoke import curve_of, describe_run
from psdesc._cli.report.user_text import Excerpts, clipped, printable, spans
from psdesc._core import __version__
from psdesc._core.templates import template_environment, templates_folder


def _load_template(name: str, *, autoescape: bool, **filters: Callable[[Any], str]) -> jinja2.Template:
    environment = template_environment(templates_folder(), autoescape=autoescape, **filters)
    helpers = {
        helper.__name__: helper
        for helper in (charts_of, curve_of, describe_run, exhibits_of, place_of, tally)
    }
    values = {"version": __version__, "excerpts": Excerpts(), "most_followers": MOST_FOLLOWERS}
    return environment.get_template(name, globals={**values, **helpers})


COMMENT_CHARACTERS = 65_000
"""GitHub refuses a comment of more than 65,536."""
_MOST_FINDINGS = 256
_MESSAGE_CHARACTERS = 2000
# An underscore between letters marks nothing, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.I)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# A code host would notify that user, or link that issue, unless it stands in code.
_REFERENCE = re.compile(r"(@[\w/-]+|#\d+)")


def render_markdown(outcome: Outcome) -> str:
    """A pull-request comment. With too many findings for one, the least severe are left out."""
    template = _load_template("report.md.j2", autoescape=False, text=_text, code=_code, prose=_markdown_prose)
    reading = for_reading(outcome)
    outcome, findings = reading.outcome, reading.outcome.report.findings
    count = min(len(findings), _MOST_FINDINGS)
    while True:
        shown = replace(outcome, report=replace(outcome.report, findings=findings[:count]))
        page = template.render(
            outcome=outcome, reading=reading, sections=shown.sections, left_out=len(findings) - count
        )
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


def _markdown_prose(message: str) -> str:
    pieces = spans(clipped(message, _MESSAGE_CHARACTERS))
    return "".join(_code(piece) if quoted else _text(piece) for piece, quoted in pieces)


def render_html(outcome: Outcome) -> str:
    """One page that needs no script and no other file."""
    template = _load_template("report.html.j2", autoescape=True, text=printable, prose=_html_prose)
    used = dict.fromkeys(finding.rule for finding in outcome.report.findings)
    reading, rules = for_reading(outcome), [outcome.rules[id] for id in used if id in outcome.rules]
    return template.render(outcome=reading.outcome, reading=reading, rules=rules)


def _html_prose(message: str) -> Markup:
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(piece) if quoted else escape(piece) for piece, quoted in spans(message))
