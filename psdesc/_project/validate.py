"""`validate` on a project's jobs."""

from collections.abc import Sequence

from psdesc._check import validate
from psdesc._core.arguments import as_names
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Location, Report
from psdesc._job.inputs import DataOptions, Generated, at_origin
from psdesc._project.jobs import ProjectJob
from psdesc._project.stages import for_each_job, generate_job, load_project


def data_findings(job: ProjectJob, generated: Generated, run_reader: bool) -> list[Finding]:
    """Of the job's `data`, if it has any."""
    options = DataOptions(job.data, run_reader=run_reader)
    return job.own(validate.data_findings(options, generated, generated._descriptors, generated._model))


@reporting_paths()
def validate_project(
    project: StrPath | None = None,
    *,
    jobs: str | Sequence[str] = (),
    checkpoint: StrPath | None = None,
    run_reader: bool = False,
) -> Report:
    """Generate the named `jobs`, or all, in memory, and validate them with their data.

    A `checkpoint` needs a single job. `project`, the report and the errors raised are as in `check`.
    """
    loaded = load_project(project)
    selected = loaded.select(as_names(jobs))
    if checkpoint is not None and len(selected) > 1:
        raise cannot_run(
            "A checkpoint belongs to one job.", Location(str(loaded.file)), fix="Pick it with `--job`."
        )

    def run(job: ProjectJob) -> Report:
        generated = generate_job(job)
        loading = validate.checkpoint_findings(checkpoint, generated._descriptors)
        located = (at_origin(finding, generated) for finding in loading)
        return Report(findings=(*generated.findings, *located, *data_findings(job, generated, run_reader)))

    return for_each_job(selected, run)
