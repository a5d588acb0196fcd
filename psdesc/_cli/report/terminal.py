"""The report that people read. It carries colours, which the command line strips for a pipe."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from click import style

from psdesc._cli.report.outcome import Outcome, ReportSection, place_of, tally
from psdesc._cli.report.reading import MOST_FOLLOWERS, Reading, for_reading
from psdesc._cli.report.user_text import Excerpts, clipped, printable
from psdesc._core.findings import Finding

if TYPE_CHECKING:
    from psdesc._cli.report.checkpoints import Exhibit

_MESSAGE_CHARACTERS = 2000
_CURVE_COLUMNS, _CURVE_ROWS = 60, 5
_COLOURS = {
    "error": "red",
    "warning": "yellow",
    "note": "cyan",
    "passed": "green",
    "failed": "red",
    "could not run": "red",
    "skipped": "yellow",
}


def render_text(outcome: Outcome) -> str:
    excerpts = Excerpts()
    reading = for_reading(outcome)
    outcome = reading.outcome
    paragraphs: list[list[str]] = []
    if outcome.command in ("evaluate", "inspect", "migrate"):
        from psdesc._cli.report.evaluation import exhibits_of

        paragraphs += [list(_exhibit(exhibit)) for exhibit in exhibits_of(outcome)]
    for section in outcome.sections:
        if section.job is not None and (section.findings or section.smoke):
            paragraphs.append([style(f"== job {printable(section.job)} ==", bold=True)])
        paragraphs += [list(_finding(finding, excerpts.of(finding), reading)) for finding in section.findings]
        if section.smoke:
            paragraphs.append(list(_smoke(section.smoke)))
    paragraphs.append(list(_job_table(outcome.jobs)))
    closing = [printable(outcome.summary)] if outcome.summary else []
    if outcome.report.findings or outcome.exit_code or not closing:
        # Whether a migration was verified is the last thing that it says.
        place = 0 if "verification" in outcome.report.details else len(closing)
        closing.insert(place, _marked(outcome.status, f"{outcome.headline}."))
    return "\n\n".join("\n".join(lines) for lines in (*paragraphs, closing) if lines) + "\n"


def _marked(kind: str, text: str) -> str:
    return style(text, fg=_COLOURS.get(kind), bold=True)


def _shown(text: object) -> str:
    return printable(clipped(str(text), _MESSAGE_CHARACTERS))


def _finding(finding: Finding, excerpt: str, reading: Reading) -> Iterator[str]:
    yield f"{_marked(finding.severity, f'{finding.severity}[{finding.rule}]')}: {_shown(finding.message)}"
    if place := place_of(finding):
        field = style(f"  {_shown(finding.field)}", dim=True) if finding.field else ""
        yield f"  --> {_shown(place)}{field}"
    if excerpt:
        yield f"  {style(f'{finding.line:>3} |', fg='blue')} {excerpt}"
    followers = reading.after(finding)
    for other in followers[:MOST_FOLLOWERS]:
        yield f"  {style(f'also [{other.rule}]:', dim=True)} {_shown(other.message)}"
    if len(followers) > MOST_FOLLOWERS:
        yield style(f"  and {len(followers) - MOST_FOLLOWERS:,} more, which `--format json` lists", dim=True)
    for fix in reading.fixes(finding):
        yield f"  {style('fix:', fg='green')} {_shown(fix)}"


def _exhibit(exhibit: "Exhibit") -> Iterator[str]:
    yield style(_shown(exhibit.title), bold=True)
    rows = [[_shown(cell) for cell in row] for row in filter(None, (exhibit.header, *exhibit.rows))]
    yield from _columns(rows)
    yield from _columns([[_shown(plot.title), f"|{plot.sparkline}|  {plot.note}"] for plot in exhibit.plots])


def _columns(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _smoke(smoke: Mapping[str, Any]) -> Iterator[str]:
    from psdesc._cli.report.smoke import curve_of, describe_run

    yield style(f"Smoke run: {printable(describe_run(smoke))}", bold=True)
    checks = smoke.get("checks") or ()
    width = max((len(printable(check["name"])) for check in checks), default=0)
    for check in checks:
        status = _marked(check["status"], f"{check['status']:<7}")
        yield f"  {status}  {printable(check['name']):<{width}}  {_shown(check.get('detail') or '')}".rstrip()
    if curve := curve_of(smoke):
        labels = [f"{curve.high:.4g}", *[""] * (_CURVE_ROWS - 2), f"{curve.low:.4g}"]
        yield ""
        for label, row in zip(labels, curve.blocks(_CURVE_COLUMNS, _CURVE_ROWS), strict=True):
            yield f"  {label:>9} |{style(row.rstrip(), fg='blue')}"
        yield f"  {'':>9}  {curve.caption}"


def _job_table(jobs: list[ReportSection]) -> Iterator[str]:
    status_width = max((len(job.status) for job in jobs), default=0)
    name_width = max((len(printable(job.job)) for job in jobs), default=0)
    for job in jobs:
        counts = tally(job.findings)
        notes = " ".join(filter(None, [_shown(job.summary), counts and f"({counts})"]))
        status = _marked(job.status, f"{job.status:<{status_width}}")
        yield f"{status}  {printable(job.job):<{name_width}}  {notes}".rstrip()
