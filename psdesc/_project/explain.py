"""`explain`: what a job will really do, and where each value came from."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from psdesc._core.arguments import PaddleRecTrainer, as_names, require_unset, require_whole
from psdesc._core.catalog.tables import dense_slice, sparse_shards
from psdesc._core.catalog.update_rules import DENSE_RULES
from psdesc._core.errors import CannotRunError, cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Location, Report
from psdesc._core.limits import MOST_KEYS
from psdesc._core.logins import masked
from psdesc._core.registry import all_rules
from psdesc._core.schema.messages import Target, is_repeated
from psdesc._core.schema.printer import shortest_float32
from psdesc._core.settings import Setting
from psdesc._core.wording import suggest
from psdesc._generate.emit.folder import emit
from psdesc._generate.generate import plan_for
from psdesc._generate.plan.plan import DescriptorPlan, Fields, PlannedTable
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Node
from psdesc._job.descriptors.tables import Table
from psdesc._job.inputs import load_descriptors, load_model
from psdesc._job.job import Job
from psdesc._model.model import Model
from psdesc._project.jobs import Project, ProjectJob
from psdesc._project.stages import generate_job, load_project, plan_job

_FLOAT_BYTES, _KEY_BYTES = 4, 8


@reporting_paths()
def explain(
    name: str | None = None,
    *,
    project: StrPath | None = None,
    jobs: str | Sequence[str] = (),
    program: object = None,
    strategy: object = None,
    loss: object = None,
    slots: Sequence[object] | None = None,
    servers: int | None = None,
    trainers: int | None = None,
    heter_trainers: int | None = None,
    target: Target | None = None,
    as_written: bool = False,
    keys: int | None = None,
    paddlerec_trainer: PaddleRecTrainer | None = None,
) -> Report:
    """What a job will really do, with the origin of each value; or what the rule `name` means.

    The job is a `program` with a `strategy`, as `generate` takes them, and is then described by `details`
    itself. So is one whose descriptor folder or file is `name`. Else the project's job `name`, its `jobs`, or
    all of them are in `details["jobs"]`. A rule is in `details["rule"]`. `keys` counts the distinct ids of
    each sparse table; by default, its declared rows.

    Raises `InputError` where Paddle would refuse the job, and `CannotRunError` for an unknown name.
    """
    if keys is not None:
        require_whole("keys", keys, 0, MOST_KEYS)
    names = as_names(jobs)
    counts = {"servers": servers, "trainers": trainers, "heter_trainers": heter_trainers}
    settings: dict[str, Any] = {
        "loss": loss,
        "slots": slots,
        "target": target,
        "as_written": as_written,
        "paddlerec_trainer": paddlerec_trainer,
        **counts,
    }
    if program is not None or strategy is not None:
        require_unset("with a `program`", name=name, project=project, jobs=names)
        if program is None or strategy is None:
            raise cannot_run("Give `program` and `strategy` together.")
        given = {option: value for option, value in settings.items() if value is not None}
        return Report(details=_job(_planned(plan_for(program, strategy, **given)), keys))
    if name and name not in all_rules() and _is_descriptors(name, project):
        require_unset("on descriptors", jobs=names, **{k: x for k, x in settings.items() if k not in counts})
        descriptors = load_descriptors(name, **counts)
        return Report(details=_job(_read(descriptors, load_model(name, descriptors, None, (), ())), keys))
    require_unset("without a `program` and a `strategy`", **settings)
    if name in all_rules():
        return Report(details={"rule": all_rules()[name]._asdict()})
    chosen = _project_with(name, project).select([*names, name] if name else names)
    return Report(details={"jobs": {job.name: _job(_of_project_job(job), keys) for job in chosen}})


def _is_descriptors(name: str, project: StrPath | None) -> bool:
    """A job wins over a folder of its name."""
    if not os.path.lexists(name):
        return False
    with contextlib.suppress(CannotRunError):
        return all(job.name != name for job in load_project(project).jobs)
    return True


class _Explained(NamedTuple):
    descriptors: Descriptors
    tables: list[PlannedTable]
    shared: Fields
    trainer: Fields


def _of_project_job(job: ProjectJob) -> _Explained:
    if not job.launch:
        return _planned(plan_job(job))
    generated = generate_job(job)
    return _read(generated._descriptors, generated._model)


def _planned(plan: DescriptorPlan) -> _Explained:
    trainer = {"thread_num": plan.request.strategy.thread_num, **plan.trainers[0].options}
    return _Explained(emit(plan).descriptors, plan.tables, plan.shared, trainer)


def _read(descriptors: Descriptors, model: Model | None) -> _Explained:
    """Descriptors do not say where a value came from, so each counts as written."""
    if not descriptors.tables:
        at = Location(descriptors.documents[0].file)
        raise cannot_run("These descriptors have no table.", at, fix="Give the server or fleet descriptor.")
    parameters = {group.id: group.parameters for group in Job(descriptors, model).groups}
    tables = [
        PlannedTable(t.id, t.kind, parameters.get(t.id, ()), _fields(t.node), t.node.at())
        for t in descriptors.tables
        if t.kind and t.kind != "graph"
    ]
    shared = _fields(descriptors.tables[0].node.document.root)
    trainer = _fields(descriptors.trainer_descs[0].root) if descriptors.trainer_descs else {}
    return _Explained(descriptors, tables, shared, trainer)


def _fields(node: Node) -> Fields:
    """Without lists of blocks, such as the tables, and without a TrainerDesc's copy of the fleet's file."""
    fields: Fields = {}
    for field, value in node.message.ListFields():
        if not field.message_type and field.name != "fleet_desc":
            value = field.enum_type.values_by_number[value].name if field.enum_type else value
            fields[field.name] = Setting(
                list(value) if is_repeated(field) else value, "written", node.at(field.name)
            )
        elif field.message_type and not is_repeated(field):
            fields |= {f"{field.name}.{path}": x for path, x in _fields(node.child(field.name)).items()}
    return fields


def _project_with(name: str | None, path: StrPath | None) -> Project:
    """Where there is no project file, `name` is most likely a misspelt rule."""
    try:
        project = load_project(path)
    except CannotRunError:
        if path or not name:
            raise
        project = None
    jobs = [job.name for job in project.jobs] if project else []
    if project is None or (name and name not in jobs):
        raise cannot_run(f"There is no rule or job `{name}`.", fix=suggest(str(name), [*jobs, *all_rules()]))
    return project


def _job(job: _Explained, keys: int | None) -> dict[str, Any]:
    descriptors = job.descriptors
    views = {table.id: table for table in descriptors.tables if table.table_class}
    tables = [_table(descriptors, table, views[table.id], keys) for table in job.tables if table.id in views]
    loads = [table.pop("bytes_by_server") for table in tables]
    memory = [sum(load[rank] for load in loads) for rank in range(descriptors.cluster.servers)]
    return {
        "dialect": descriptors.dialect,
        "mode": descriptors.mode,
        "target": descriptors.manifest.target if descriptors.manifest else "2.6",
        "cluster": asdict(descriptors.cluster),
        "tables": tables,
        "settings": _settings(job.shared),
        "trainer_settings": _settings(job.trainer),
        "bytes_by_server": memory,
        "idle_servers": [rank for rank, held in enumerate(memory) if not held],
    }


def _table(descriptors: Descriptors, planned: PlannedTable, table: Table, keys: int | None) -> dict[str, Any]:
    servers = descriptors.cluster.servers
    facts: dict[str, Any] = {
        "id": planned.id,
        "kind": planned.kind,
        "table_class": table.table_class,
        "parameters": [{"name": p.name, "shape": list(p.shape)} for p in planned.parameters],
        "optimizer": _applied_optimizer(descriptors, planned, table),
    }
    loads = [0] * servers
    if planned.kind in ("sparse", "geo"):
        if planned.parameters:
            declared = planned.parameters[0].shape[0]
        else:
            declared = table.fea_dim if planned.kind == "geo" else 0
        rows = facts["keys"] = declared if keys is None else keys
        if planned.kind == "geo":
            columns, shares = {"weights": table.embedx_dim}, [1 / servers] * servers
        else:
            columns = {column.name: column.width for column in table.row_layout or ()}
            shards = [len(sparse_shards(table.shard_num, servers, rank)) for rank in range(servers)]
            shares = [count / max(table.shard_num, 1) for count in shards]
        if columns:
            facts |= {"row": columns, "bytes_per_row": _KEY_BYTES + _FLOAT_BYTES * sum(columns.values())}
            loads = [round(rows * share) * facts["bytes_per_row"] for share in shares]
        facts["idle_servers"] = [rank for rank, share in enumerate(shares) if not share]
    elif planned.kind != "barrier":
        rule = table.dense_rule.kind or DENSE_RULES["one_ps"]["sum"]
        lengths = [len(dense_slice(table.fea_dim, servers, rank)) for rank in range(servers)]
        facts |= {"values": table.fea_dim, "bytes_per_value": _FLOAT_BYTES * len(rule.vectors)}
        facts["idle_servers"] = [rank for rank, length in enumerate(lengths) if not length]
        loads = [length * facts["bytes_per_value"] for length in lengths]
    return facts | {
        "bytes_on_fullest_server": max(loads),
        "bytes_by_server": loads,
        "settings": _settings(planned.fields),
    }


def _applied_optimizer(descriptors: Descriptors, planned: PlannedTable, table: Table) -> str | None:
    def at_rate(name: str, rate: float | None) -> str:
        return name if rate is None else f"{name} at learning rate {shortest_float32(rate)}"

    if planned.kind == "barrier":
        return None
    if planned.kind == "sparse":
        rules = [
            at_rate(r.name, r.values.message.learning_rate if r.values else None) for r in table.sparse_rules
        ]
        if len(set(rules)) > 1 and table.embedx_dim:
            return f"{rules[0]} for embed, {rules[1]} for embedx, on the servers"
        return f"{rules[0]}, on the servers" if rules else None
    if descriptors.mode == "geo" and descriptors.manifest and (own := descriptors.manifest.optimizer):
        return f"{at_rate(own.kind, own.learning_rate)}, on the trainers; servers only add"
    return f"{at_rate(table.dense_rule.name, table.dense_rule.scalars.get('LearningRate'))}, on the servers"


def _settings(fields: Fields) -> list[dict[str, Any]]:
    def shown(path: str, setting: Setting) -> object:
        return (
            shortest_float32(setting.value)
            if isinstance(setting.value, float)
            else masked(path, setting.value)
        )

    return [
        {
            "field": path,
            "value": shown(path, setting),
            "origin": setting.origin,
            "from": setting.why or None,
            "file": setting.at.file if setting.origin != "default" else None,
            "line": setting.at.line if setting.origin != "default" else None,
        }
        for path, setting in sorted(fields.items())
        if setting.value is not None
    ]
