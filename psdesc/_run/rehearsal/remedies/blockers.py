"""A launch's findings, together with all else that is known to stand in its way."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from psdesc._core.findings import Finding, has_error
from psdesc._core.rules import CANNOT_RUN
from psdesc._model.reader_failures import RUN_IT_ALONE
from psdesc._model.rules import READER_FAILS
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import Launch
from psdesc._run.rehearsal.remedies.paddlerec import paddlerec_launch
from psdesc._run.rehearsal.remedies.role import overridden_role

_OTHERS_FIRST = "Mend the other errors first, since this may follow from them."


def with_blockers(launch: Launch, findings: list[Finding]) -> list[Finding]:
    """A launch without an error has shown that nothing stands in its way, whatever its files suggest."""
    if not has_error(findings):
        return findings
    if role := overridden_role(launch):
        waiting = (rules.HANG.id, CANNOT_RUN.id)
        findings = [role, *(finding for finding in findings if finding.rule not in waiting)]
    if not (paddlerec := paddlerec_launch(launch)):
        return findings
    blockers = paddlerec.blockers()

    def fix_of(finding: Finding) -> str | None:
        if finding.rule == READER_FAILS.id:
            if any(blocker.field == "runner.pipe_command" for blocker in blockers):
                return _OTHERS_FIRST
            if finding.fix == RUN_IT_ALONE and (other := paddlerec.other_reader()):
                return f"{other} Or mend the reader or the data."
        # PaddleRec's own code is not the place to mend.
        in_tools = not finding.file or Path(finding.file).resolve().is_relative_to(paddlerec.tools)
        if blockers and in_tools and finding.rule in (rules.FAILED.id, rules.HANG.id, rules.NO_DATA.id):
            return _OTHERS_FIRST
        return finding.fix

    return [*blockers, *(replace(finding, fix=fix_of(finding)) for finding in findings)]


def for_the_launch(launch: Launch, findings: Iterable[Finding]) -> list[Finding]:
    """Findings about the descriptors, at the lines of PaddleRec's config, with fixes that suit a launch."""
    if paddlerec := paddlerec_launch(launch):
        findings = map(paddlerec.at_its_key, findings)
    return [replace(finding, fix=_without_as_written(finding.fix)) for finding in findings]


def _without_as_written(fix: str | None) -> str | None:
    """That flag changes what psdesc generates, and a launch runs what Paddle generates."""
    rest = (fix or "").replace(", or use `--as-written`", "").replace("`--as-written`, or ", "")
    return rest if rest and "`--as-written`" not in rest else None
