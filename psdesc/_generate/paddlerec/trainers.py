"""A strategy and a model as one of PaddleRec's trainers takes them."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._core.arguments import PaddleRecTrainer
from psdesc._core.files import real_path
from psdesc._core.findings import Finding, Location
from psdesc._core.settings import Setting
from psdesc._core.wording import listed
from psdesc._generate.paddlerec.rules import TRAINER_DROPS, TRAINER_NEEDS
from psdesc._generate.strategy.reader import Strategy
from psdesc._model.data_files import PipeCommand

_TABLES, _STATISTICS, _READER_TYPE = "table_parameters", "stat_var_names", "runner.reader_type"
_UTILS = "tools/utils/static_ps"
_OF_A_DATASET = ("train_data_dir", "train_reader_path", "pipe_command", "train_batch_size", "thread_num")
_OF_AUC = ("stat_pos", "stat_neg", "batch_stat_pos", "batch_stat_neg")


class TrainerScript(NamedTuple):
    script: str
    keys: tuple[str, ...]
    """Under `runner`, and without a default."""
    attributes: tuple[str, ...]
    """Of the `StaticModel`."""
    reader_types: tuple[str, ...] = ()
    """Those that it trains on, its default first."""
    online: bool = False
    """It keeps `table_parameters`, and calls `create_feeds` once."""


TRAINERS: dict[PaddleRecTrainer, TrainerScript] = {
    "batch": TrainerScript(
        "static_ps_trainer.py",
        (*_OF_A_DATASET, "epochs", "print_interval", "use_gpu"),
        ("inference_target_var",),
        ("QueueDataset", "InmemoryDataset"),
    ),
    "gpubox": TrainerScript(
        "static_gpubox_trainer.py", (*_OF_A_DATASET, "epochs", "use_gpu"), ("inference_target_var",)
    ),
    "online": TrainerScript(
        "static_ps_online_trainer.py",
        (
            "train_data_dir",
            "pipe_command",
            "start_day",
            "end_day",
            "model_save_path",
            "print_interval",
            "use_gpu",
        ),
        (
            "inference_feed_vars",
            "inference_target_var",
            "thread_stat_var_names",
            "metric_list",
            "metric_types",
        ),
        online=True,
    ),
}


def with_unknown_trainer(strategy: Strategy) -> Strategy:
    if not strategy.tables or strategy.dialect == "pslib":
        return strategy
    finding = TRAINER_DROPS.finding(
        f"`{_TABLES}` reaches Paddle only through PaddleRec's online trainer. These descriptors hold it, and "
        f"under {TRAINERS['batch'].script} others would run.",
        strategy.values.where(_TABLES),
        fix="Name the trainer with `--paddlerec-trainer` (in a job, `paddlerec_trainer`).",
    )
    return strategy._replace(findings=(*strategy.findings, finding))


def as_read_by(
    trainer: TrainerScript,
    strategy: Strategy,
    config: Mapping[str, Any],
    attributes: Mapping[str, list[str]] | None,
    model_file: str,
) -> Strategy:
    """`config` is the flat one. A saved program has no `attributes` to check."""
    values, findings = strategy.values, list(_missing_keys(trainer, strategy, config))
    auc = _OF_AUC if config.get("runner.use_auc") is True and not trainer.online else ()
    if attributes is not None and (
        missing := [x for x in (*trainer.attributes, *auc) if x not in attributes]
    ):
        message = f"{trainer.script} reads {listed(missing)} of the model, which does not set that."
        fix = "Set it in `net`" + (", or turn `use_auc` off." if set(missing) <= set(auc) else ".")
        findings.append(TRAINER_NEEDS.finding(message, Location(model_file), fix=fix))
    # Each trainer puts the model's statistics in place of the config's.
    holders = ("thread_stat_var_names",) if trainer.online else auc[:2]
    if attributes is not None or not holders:
        names = [name for holder in holders for name in (attributes or {}).get(holder, ())]
        values.settings[_STATISTICS] = Setting(names, "derived", why="the model")
        values.single.discard(_STATISTICS)
    if strategy.tables and not trainer.online:
        message = f"{trainer.script} drops `{_TABLES}`, so every table runs on Paddle's defaults."
        fix = "Have it load the section: `load_yaml(path, ['table_parameters'])`, and name no trainer here."
        findings.append(TRAINER_DROPS.finding(message, values.where(_TABLES), fix=fix))
        strategy = strategy._replace(tables={})
    return strategy._replace(findings=(*strategy.findings, *findings))


def _missing_keys(trainer: TrainerScript, strategy: Strategy, config: Mapping[str, Any]) -> Iterator[Finding]:
    where, kind = strategy.values.where, config.get(_READER_TYPE, next(iter(trainer.reader_types), None))
    if trainer.reader_types and kind not in trainer.reader_types:
        message = f"{trainer.script} does not train with the `reader_type` `{kind}`."
        yield TRAINER_NEEDS.finding(message, where(_READER_TYPE), fix=f"Use `{trainer.reader_types[0]}`.")
    if missing := [key for key in trainer.keys if config.get(f"runner.{key}") is None]:
        message = f"{trainer.script} needs {listed(missing, most=8)} under `runner`, and raises without."
        yield TRAINER_NEEDS.finding(message, where(f"runner.{missing[0]}"), fix="Add what is missing.")


def reader_of(strategy: Strategy) -> PipeCommand | None:
    """Within a checkout of PaddleRec, a reader is also given the config and the folder of its helpers."""
    command, file = strategy.values.value("runner.pipe_command"), strategy.values.at.file
    if not command:
        return None
    folders = (parent / _UTILS for parent in real_path(Path(file)).parents) if file else ()
    if utils := next(filter(os.path.isdir, folders), None):
        command += " " + shlex.join([str(real_path(Path(file or ""))), str(utils)])
    return PipeCommand(command, strategy.folder)
