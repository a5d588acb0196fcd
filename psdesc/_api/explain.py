"""`explain`: what a job will really do, and where each value came from."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from psdesc._api.generate import plan_for
from psdesc._api.inputs import as_names
from psdesc._api.projects import load_project, plan_job
from psdesc._api.rules import all_rules
from psdesc._base.arguments import PaddleRecTrainer, require_unset, require_whole
from psdesc._base.errors import CannotRunError, cannot_run, reporting_paths
from psdesc._base.files import StrPath
from psdesc._base.findings import Report
from psdesc._base.limits import MOST_KEYS
from psdesc._base.settings import Setting
from psdesc._base.wording import suggest
from psdesc._catalog.tables import dense_slice, sparse_shards
from psdesc._catalog.update_rules import DENSE_RULES
from psdesc._descriptors.secrets import REDACTED
from psdesc._descriptors.tables import Table
from psdesc._emit.folder import emit
from psdesc._plan.plan import Fields, Plan, TablePlan
from psdesc._project.jobs import Project
from psdesc._schema.messages import Target
from psdesc._schema.printer import shortest_float32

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
    itself. Else the project's job `name`, its `jobs`, or all of them are in `details["jobs"]`. A rule is in
    `details["rule"]`. `keys` counts the distinct ids of each sparse table; by default, its declared rows.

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
        return Report(details=_job(plan_for(program, strategy, **given), keys))
    require_unset("without a `program` and a `strategy`", **settings)
    if name in all_rules():
        return Report(details={"rule": all_rules()[name]._asdict()})
    chosen = _project_with(name, project).select([*names, name] if name else names)
    return Report(details={"jobs": {job.name: _job(plan_job(job), keys) for job in chosen}})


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


def _job(plan: Plan, keys: int | None) -> dict[str, Any]:
    request = plan.request
    views = {table.id: table for table in emit(plan).descriptors.server_tables if table.table_class}
    tables = [_table(plan, table, views[table.id], keys) for table in plan.tables if table.id in views]
    loads = [table.pop("bytes_by_server") for table in tables]
    memory = [sum(load[rank] for load in loads) for rank in range(request.cluster.servers)]
    trainer = {"thread_num": request.strategy.thread_num, **plan.trainers[0].options}
    return {
        "dialect": plan.dialect,
        "mode": plan.mode,
        "target": request.target,
        "cluster": asdict(request.cluster),
        "tables": tables,
        "settings": _settings(plan.shared),
        "trainer_settings": _settings(trainer),
        "bytes_by_server": memory,
        "idle_servers": [rank for rank, held in enumerate(memory) if not held],
    }


def _table(plan: Plan, planned: TablePlan, table: Table, keys: int | None) -> dict[str, Any]:
    servers = plan.request.cluster.servers
    facts: dict[str, Any] = {
        "id": planned.id,
        "kind": planned.kind,
        "table_class": table.table_class,
        "parameters": [{"name": p.name, "shape": list(p.shape)} for p in planned.parameters],
        "optimizer": _applied_optimizer(plan, planned, table),
    }
    loads = [0] * servers
    if planned.kind in ("sparse", "geo"):
        rows = facts["keys"] = planned.parameters[0].shape[0] if keys is None else keys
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


def _applied_optimizer(plan: Plan, planned: TablePlan, table: Table) -> str | None:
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
    if plan.mode == "geo" and plan.optimizer:
        return (
            f"{at_rate(plan.optimizer.kind, plan.optimizer.learning_rate)}, on the trainers; servers only add"
        )
    return f"{at_rate(table.dense_rule.name, table.dense_rule.scalars.get('LearningRate'))}, on the servers"


def _settings(fields: Fields) -> list[dict[str, Any]]:
    def shown(path: str, setting: Setting) -> object:
        if path.endswith("passwd"):
            return REDACTED
        return shortest_float32(setting.value) if isinstance(setting.value, float) else setting.value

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
