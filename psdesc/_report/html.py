"""One page that needs no script and no other file."""

from markupsafe import Markup, escape

from psdesc._report.outcome import Outcome
from psdesc._report.pages import load_template
from psdesc._report.wording import printable, spans


def render(outcome: Outcome) -> str:
    template = load_template("report.html.j2", autoescape=True, text=printable, prose=_prose)
    used = dict.fromkeys(finding.rule for finding in outcome.report.findings)
    return template.render(outcome=outcome, rules=[outcome.rules[id] for id in used if id in outcome.rules])


def _prose(message: str) -> Markup:
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(piece) if quoted else escape(piece) for piece, quoted in spans(message))
