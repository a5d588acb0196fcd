"""What `attach` does at each load and save of one role, as a call and as a prefix."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from psdesc._checkpoint.folder import is_table_folder
from psdesc._core.catalog.paths import REMOTE_PREFIXES
from psdesc._core.errors import PsdescError, cannot_run
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.limits import MIB
from psdesc._core.logins import output_without_logins
from psdesc._core.schema.messages import new_message
from psdesc._core.schema.parser import parse_text
from psdesc._guest.checkpoints import CheckpointCall, Step, TrainingPass
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import Dataset
from psdesc._job.descriptors.reader import parse_document
from psdesc._job.job import Job
from psdesc._run.guard.loads import Load, LoadJudge
from psdesc._run.guard.places import CheckpointPlace, local_place, remote_place
from psdesc._run.guard.repair import keep_job
from psdesc._run.guard.rules import LOAD_UNCHECKED, SAVE_UNRECORDED
from psdesc._run.guard.saves import Recorder
from psdesc._run.live.job import LiveJob

_READ_BYTES = 4 * MIB
_ELSEWHERE = "No saved table is there on this machine. The servers may have it on their own disks."


class RoleGuard:
    """It never raises: a job that may be sound goes on, with a warning, where psdesc itself cannot."""

    def __init__(self, live: LiveJob, descriptors: Descriptors, ignore: Sequence[str]) -> None:
        """`descriptors` are those that run."""
        self._live, self._descriptors, self._ignore = live, descriptors, ignore
        self._recorder = Recorder()
        self._cwd = Path()

    def at(self, step: Step, call: CheckpointCall) -> Report:
        """It has an error only if a load must not happen."""
        self._cwd, at = Path(call.cwd), _script_line(call)
        try:
            findings = self._load(call, at) if step == "before_load" else self._save(step, call)
        except Exception as error:
            findings = [self._not_done(step, call, at, error)] if step != "before_save" else []
        return Report(findings=tuple(finding for finding in findings if finding.rule not in self._ignore))

    @cached_property
    def _judge(self) -> LoadJudge:
        return LoadJudge(self._as_trained(()), lambda job: keep_job(job, self._cwd), _READ_BYTES)

    @cached_property
    def _fs_client(self) -> Any:
        """With its password, which a baseline that is run lacks."""
        text = self._live.replacement(self._descriptors).texts["server"]
        return parse_document(text.encode(), "server.prototxt").message.fs_client_param

    def _as_trained(self, passes: Sequence[TrainingPass]) -> Job:
        """The job as a rehearsal captures it, with its slots, its batch size and its real TrainerDescs."""
        descriptors, model = self._descriptors, self._live.model
        if not passes or descriptors.manifest is None:
            return Job(descriptors, model)
        feed = parse_text(passes[0].data_feed, new_message("data_feed"), file="<dataset>")[0]
        slots = tuple(dict.fromkeys(slot.name for slot in feed.multi_slot_desc.slots))
        if {var.name for program in model.programs for var in program.feeds}.issuperset(slots):
            model = model._replace(slots=slots)
        dataset = Dataset(feed.batch_size, *(key in passes[0].prefixes for key in Dataset._fields[1:]))
        trainers = list(descriptors.trainer_descs)
        for index, text, *_ in passes if trainers else ():
            trainers[index] = parse_document(text.encode(), trainers[index].file)
            for config in trainers[index].message.downpour_param.program_config:
                config.program_id = str(index)  # in place of an address
        manifest = descriptors.manifest._replace(dataset=dataset)
        return Job(replace(descriptors, trainer_descs=tuple(trainers), manifest=manifest), model)

    def _place(self, call: CheckpointCall, *, loading: bool) -> CheckpointPlace:
        if call.path.startswith(REMOTE_PREFIXES):
            return remote_place(call, self._fs_client)
        return local_place(call, loading=loading)

    def _load(self, call: CheckpointCall, at: Location) -> list[Finding]:
        place = self._place(call, loading=True)
        _require_sight(place)
        load = Load(call.name, call.path, call.mode, call.tables, at, place.folder, place.trainers_folder)
        return self._judge.judge(load)

    def _save(self, step: Step, call: CheckpointCall) -> list[Finding]:
        place = self._place(call, loading=False)
        job = self._as_trained([TrainingPass(*each) for each in call.passes])
        if step == "before_save":
            self._recorder.before(call, place.folder, job)
        else:
            _require_sight(place)
            self._recorder.after(call, place.folder, job)
        return []

    def _not_done(self, step: Step, call: CheckpointCall, at: Location, error: Exception) -> Finding:
        cause = error.findings[0].message if isinstance(error, PsdescError) else f"psdesc failed: {error!r}."
        cause = output_without_logins(cause, [self._live.snapshot.password])
        if step == "before_load":
            return LOAD_UNCHECKED.finding(f"The load of `{call.path}` was not checked. {cause}", at)
        fix = "If the save is whole, add one with `psdesc record`."
        return SAVE_UNRECORDED.finding(f"The save to `{call.path}` has no record. {cause}", at, fix=fix)


def _require_sight(place: CheckpointPlace) -> None:
    if place.is_certain:
        return
    if not (place.folder.exists() and any(map(is_table_folder, place.folder.entries()))):
        raise cannot_run(_ELSEWHERE)


def _script_line(call: CheckpointCall) -> Location:
    if not call.at:
        return Location()
    file = Path(call.at[0])
    return Location(
        str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file), call.at[1]
    )
