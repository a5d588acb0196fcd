"""A failed launch's findings, together with all else that is known to stand in its way."""

from dataclasses import replace
from pathlib import Path

from psdesc._core.findings import Finding, has_error
from psdesc._core.rules import CANNOT_RUN
from psdesc._model.rules import READER_FAILS
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import Launch
from psdesc._run.rehearsal.remedies.paddlerec import paddlerec_blockers, trainer_start
from psdesc._run.rehearsal.remedies.role import overridden_role

_THOSE_FIRST = "Mend the errors above first, since this may follow from them."


def with_blockers(launch: Launch, findings: list[Finding]) -> list[Finding]:
    """A launch without an error has shown that nothing stands in its way, whatever its files suggest."""
    if not has_error(findings):
        return findings
    if role := overridden_role(launch):
        waiting = (rules.HANG.id, CANNOT_RUN.id)
        findings = [role, *(finding for finding in findings if finding.rule not in waiting)]
    if not (start := trainer_start(launch)) or not (blockers := paddlerec_blockers(launch, start)):
        return findings
    tools = Path(start["cwd"], start["argv"][0]).resolve().parent
    of_the_reader = any(blocker.field == "runner.pipe_command" for blocker in blockers)

    def follows(finding: Finding) -> bool:
        """PaddleRec's own code is not the place to mend."""
        if finding.rule == READER_FAILS.id:
            return of_the_reader
        in_tools = not finding.file or Path(finding.file).resolve().is_relative_to(tools)
        return in_tools and finding.rule in (rules.FAILED.id, rules.NO_DATA.id)

    return [*blockers, *(replace(each, fix=_THOSE_FIRST) if follows(each) else each for each in findings)]
