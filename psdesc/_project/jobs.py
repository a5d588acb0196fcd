"""What the project file says, typed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from psdesc._core.arguments import Cluster, JobLaunch, PaddleRecTrainer
from psdesc._core.errors import cannot_run
from psdesc._core.findings import NOWHERE, Finding, Location
from psdesc._core.schema.messages import Target
from psdesc._core.wording import suggest


class Ignore(NamedTuple):
    rule: str
    table: str | None
    """A table's name or id; None for the whole job."""
    at: Location


@dataclass(frozen=True, kw_only=True)
class ProjectJob:
    """Paths are already resolved against the project file."""

    name: str
    program: str
    """Empty in a job that has a `launch`."""
    strategy: Path | None
    launch: JobLaunch | None = None
    baseline: Path
    cluster: Cluster = field(default_factory=Cluster)
    losses: tuple[str, ...] = ()
    slots: tuple[str, ...] = ()
    target: Target = "2.6"
    as_written: bool = False
    ignore: tuple[Ignore, ...] = ()
    paddlerec_trainer: PaddleRecTrainer | None = None
    smoke: bool = True
    data: Path | None = None
    at: Location = NOWHERE
    lines: Mapping[str, Location] = field(default_factory=dict)
    """Of each key that was written, in the job or in `defaults`."""

    def own(self, findings: Iterable[Finding]) -> list[Finding]:
        """`findings` marked as this job's, less those that it ignores."""
        ignored = {(entry.rule, entry.table) for entry in self.ignore}
        kept = (f for f in findings if not {(f.rule, None), (f.rule, f.table)} & ignored)
        return [replace(finding, job=self.name) for finding in kept]


@dataclass(frozen=True, kw_only=True)
class Project:
    file: Path
    jobs: tuple[ProjectJob, ...]
    baselines: Path
    """The folder that holds the baseline of each job that names none."""

    def select(self, names: Sequence[str] = ()) -> list[ProjectJob]:
        """The named jobs, or all."""
        by_name = {job.name: job for job in self.jobs}
        for name in names:
            if name not in by_name:
                raise cannot_run(
                    f"There is no job `{name}`.", Location(str(self.file)), fix=suggest(name, by_name)
                )
        return [by_name[name] for name in dict.fromkeys(names)] or list(self.jobs)
