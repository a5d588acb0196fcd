"""Which settings of a strategy file did not reach Paddle."""

import math
from collections.abc import Iterator
from typing import Any

from psdesc._core.findings import Finding
from psdesc._core.schema.printer import shortest_float32
from psdesc._core.settings import Setting, Values
from psdesc._core.wording import listed
from psdesc._generate.strategy.reader import Strategy, read_strategy
from psdesc._job.descriptors.secrets import FILE_SYSTEM
from psdesc._run.rehearsal.capture import Capture
from psdesc._run.rehearsal.launch import Launch
from psdesc._run.rehearsal.rules import NOT_PASSED

_OPTIMIZER = "hyper_parameters.optimizer"
_IN_THE_TRAINER_DESC = ("runner.dump_fields", "runner.dump_param", "runner.dump_fields_path")
_IN_THE_STRATEGY = (
    *("runner.sync_mode", "runner.local_sparse", "runner.remote_sparse", "hyper_parameters.adam_d2sum"),
    *(f"runner.fs_client.{key}" for key in ("uri", "user", "passwd", "hadoop_bin")),
)


def settings_not_passed(written: Strategy, launch: Launch, captured: Capture) -> Iterator[Finding]:
    """A setting counts as passed if the script gave it to Paddle, or if the job runs on that value anyway."""
    live = read_strategy(captured.job.settings())
    found = _found(live.values, launch, captured)
    for key, setting in written.values.settings.items():
        if key in found and not any(_is_same(setting.value, value) for value in found[key]):
            yield _finding(setting, found[key][-1], "Pass it on in the script, or remove it from this file.")
    tables = {table.name: table for table in captured.descriptors.tables} if captured.descriptors else {}
    for name, section in written.tables.items():
        given = live.tables[name].settings if name in live.tables else {}
        for key, setting in section.settings.items():
            runs = _field(tables[name].node.message, key) if name in tables else None
            if not any(_is_same(setting.value, x) for x in (given.get(key, Setting(None)).value, runs)):
                fix = "Have the script put `table_parameters` into `strategy.sparse_table_configs`."
                yield _finding(setting, runs, fix, name)


def _found(live: Values, launch: Launch, captured: Capture) -> dict[str, list[Any]]:
    """For each key that the launch got far enough to show, the values that would do."""
    found: dict[str, list[Any]] = {key: [live.value(key)] for key in _IN_THE_STRATEGY}
    if captured.job.mode == "geo":
        found["runner.geo_step"] = [live.value("runner.geo_step")]
    if optimizer := captured.model.programs[0].optimizer:
        found[f"{_OPTIMIZER}.class"] = [optimizer.kind]
        scheduler = found[f"{_OPTIMIZER}.lr_scheduler.class"] = [None, *captured.job.snapshot.scheduler[::-1]]
        numbers = ("beta1", "beta2", "epsilon") if optimizer.kind.startswith("adam") else ()
        for key in (*numbers, *(() if scheduler[1:] else ("learning_rate",))):
            found[f"{_OPTIMIZER}.{key}"] = [getattr(optimizer, key)]
    for desc in captured.descriptors.trainer_descs[:1] if captured.descriptors else ():
        found |= {
            key: [live.value(key), _field(desc.message, key.partition(".")[2])]
            for key in _IN_THE_TRAINER_DESC
        }
        merged = (_field(desc.message, f"{block}_param.stat_var_names") for block in ("hogwild", "downpour"))
        found["stat_var_names"] = [live.value("stat_var_names"), *merged]
    if threads := [event["threads"] for event in launch.all("call", name="train_from_dataset")]:
        found["runner.thread_num"] = threads
    if captured.data_feed and captured.descriptors and captured.descriptors.manifest:
        dataset = captured.descriptors.manifest.dataset
        found["runner.train_batch_size"] = [dataset.batch_size]
        found |= {f"runner.{key}": [getattr(dataset, key)] for key in dataset._fields[1:]}
        found["runner.pipe_command"] = [_Command(captured.data_feed.pipe_command)]
    return found


class _Command(str):
    """Scripts add arguments to a command, and folders to its words."""


def _field(message: Any, path: str) -> Any:
    for step in path.split("."):
        message = getattr(message, step, None)
    return list(message) if hasattr(message, "extend") else message


def _is_same(written: Any, found: Any) -> bool:
    if isinstance(found, _Command):
        return all(word.rpartition("/")[2] in found for word in written.split())
    if isinstance(written, list):
        return len(written) == len(found or ()) and all(map(_is_same, written, found or ()))
    if isinstance(written, float) and isinstance(found, int | float):
        return math.isclose(written, found, rel_tol=1e-6)
    if isinstance(written, str):
        return written.lower() == str(found or "").lower()
    return bool(written == found)


def _finding(setting: Setting, found: Any, fix: str, table: str | None = None) -> Finding:
    field = setting.at.field or ""
    items = found if isinstance(found, list) else [found]
    values = [shortest_float32(item) if isinstance(item, float) else item for item in items]
    hidden = found in (None, "", []) or FILE_SYSTEM in field
    runs = "" if hidden else f": the job runs with {listed(values)}"
    return NOT_PASSED.finding(f"`{field}` did not reach Paddle{runs}.", setting.at, fix=fix, table=table)
