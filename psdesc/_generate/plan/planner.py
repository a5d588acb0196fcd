"""Planning a job in its dialect."""

from psdesc._core.arguments import require_choice
from psdesc._core.errors import cannot_run, too_many_tables
from psdesc._core.limits import TABLES
from psdesc._core.rules import NUMBER_AS_TEXT
from psdesc._core.schema.messages import TARGETS
from psdesc._generate.plan.plan import DescriptorPlan, PlanRequest
from psdesc._generate.strategy.loader import loader_findings
from psdesc._generate.strategy.rules import MISPLACED_KEY


def make_plan(request: PlanRequest) -> DescriptorPlan:
    """Raises `InputError` where Paddle would refuse. Other findings are left in `request.findings`."""
    cluster = request.cluster
    ranks = max(cluster.servers, cluster.trainers)
    if type(request.rank) is not int or not 0 <= request.rank < ranks:
        raise cannot_run(f"The rank must be from 0 to {ranks - 1} on this cluster, not {request.rank!r}.")
    require_choice("target", request.target, TARGETS)
    for program in request.model.programs:
        if len(program.lookups_by_table) > TABLES:
            raise too_many_tables(program.file)
    for finding in (*request.model.findings, *request.strategy.findings):
        if finding.severity == "error" and finding.rule not in (MISPLACED_KEY.id, NUMBER_AS_TEXT.id):
            request.add_refusal(finding)
        else:
            request.add(finding)
    for finding in loader_findings(request.strategy):
        request.add(finding)
    # Only the dialect in use is loaded.
    if request.strategy.dialect == "pslib":
        from psdesc._generate.plan.pslib import plan_pslib as plan_dialect
    else:
        from psdesc._generate.plan.one_ps import plan_one_ps as plan_dialect
    plan = plan_dialect(request)
    request.stop_if_refused()
    # With the dense ones, or the readers would refuse what is written.
    if len(plan.tables) > TABLES:
        raise too_many_tables(request.model.programs[0].file)
    return plan
