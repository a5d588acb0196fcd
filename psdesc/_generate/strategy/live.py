"""Paddle's `DistributedStrategy`, as the settings that a strategy file would hold."""

from typing import Any

from psdesc._core.catalog.tables import Mode
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location
from psdesc._core.rules import WRONG_VALUE
from psdesc._core.schema.printer import shortest_float32
from psdesc._generate.strategy.rules import UNKNOWN_KEY

_RUNNER_KEYS = ("dump_fields_path", "dump_fields", "dump_param", "local_sparse", "remote_sparse")
_FS_CLIENT_KEYS = ("uri", "user", "passwd", "hadoop_bin")


class LiveSettings(dict[str, Any]):
    """These reached Paddle directly, so nothing was lost in PaddleRec's mapping from YAML."""

    findings: tuple[Finding, ...] = ()


def settings_of(strategy: dict[str, Any]) -> LiveSettings:
    """Of a `plain_strategy`, which has no optimizer and no threads. Raises `InputError` if it has no mode."""
    trainer = strategy["trainer"]
    runner: dict[str, Any] = {key: trainer[key] for key in _RUNNER_KEYS if trainer.get(key)}
    runner["sync_mode"] = _mode(strategy)
    if runner["sync_mode"] == "geo":
        runner["geo_step"] = strategy["a_sync_configs"]["k_steps"]
    if strategy["a_sync_configs"].get("use_gpu_graph"):
        runner["use_gpu_graph"] = True
    if strategy["fs_client"]:
        runner["fs_client"] = {key: strategy["fs_client"].get(key, "") for key in _FS_CLIENT_KEYS}
    # Paddle takes the first entry of a name, and leaves nameless ones behind when it builds descriptors.
    tables: dict[str, Any] = {}
    for section in map(_shortest, strategy["tables"]):
        if name := section.pop("table_name", ""):
            tables.setdefault(name, section)
    settings = LiveSettings(
        runner=runner,
        hyper_parameters={"adam_d2sum": strategy["adam_d2sum"]},
        table_parameters=tables,
        stat_var_names=trainer.get("stat_var_names", []),
    )
    settings.findings = tuple(
        UNKNOWN_KEY.finding(
            f"The generated TrainerDesc is the mode's usual one, while Paddle would use `{trainer[key]}`.",
            Location(field=f"trainer_desc_configs.{key}"),
            fix="Give the program's `_fleet_opt` to `create_trainer_desc`.",
        )
        for key in ("trainer", "device_worker")
        if trainer.get(key)
    )
    return settings


def _mode(strategy: dict[str, Any]) -> Mode:
    configs = strategy["a_sync_configs"]
    steps = configs["k_steps"]
    if steps < 0 or (steps > 0 and not strategy["a_sync"]):
        cause = "sets no parameter-server mode" if steps < 0 else "has `k_steps` but not `a_sync`"
        fix = "Set `strategy.a_sync = True`, and after that `a_sync_configs = {'k_steps': N}` for geo."
        at = Location(field="a_sync_configs.k_steps")
        raise InputError(WRONG_VALUE.finding(f"This `DistributedStrategy` {cause}.", at, fix=fix))
    if configs["use_ps_gpu"]:
        return "gpubox"
    if not strategy["a_sync"]:
        return "sync"
    if steps:
        return "geo"
    return "async" if configs["heter_worker_device_guard"] == "cpu" else "heter"


def _shortest(value: Any) -> Any:
    """A copy with each float32 as it was most likely typed."""
    if isinstance(value, dict):
        return {name: _shortest(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortest, value))
    return shortest_float32(value) if isinstance(value, float) else value
