"""A strategy and a model as one of PaddleRec's trainers takes them."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from psdesc._core.files import real_path
from psdesc._core.settings import Setting
from psdesc._generate.paddlerec.rules import TRAINER_DROPS
from psdesc._generate.paddlerec.scripts import AUC_STATISTICS, HELPERS, Setup, TrainerScript
from psdesc._generate.paddlerec.scripts import TRAINERS as TRAINERS
from psdesc._generate.strategy.reader import Strategy
from psdesc._model.data_files import PipeCommand

_TABLES, _STATISTICS = "table_parameters", "stat_var_names"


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
    from psdesc._generate.paddlerec.needs import missing_attributes, missing_keys  # slow to import

    values = strategy.values
    setup = Setup(trainer, config, values, strategy.folder)
    findings = list(missing_keys(setup))
    if attributes is not None:
        findings += missing_attributes(setup, attributes, model_file)
    auc = AUC_STATISTICS if setup.get("use_auc") is True else ()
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


def reader_of(strategy: Strategy) -> PipeCommand | None:
    """Within a checkout of PaddleRec, a reader is also given the config and the folder of its helpers."""
    command, file = strategy.values.value("runner.pipe_command"), strategy.values.at.file
    if not command:
        return None
    folders = (parent / HELPERS for parent in real_path(Path(file)).parents) if file else ()
    if utils := next(filter(os.path.isdir, folders), None):
        command += " " + shlex.join([str(real_path(Path(file or ""))), str(utils)])
    return PipeCommand(command, strategy.folder)
