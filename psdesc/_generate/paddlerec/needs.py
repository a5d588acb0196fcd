"""What a trainer of PaddleRec's lacks in a config, a model or the data, each with a value that works."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from psdesc._core.files import text_if_any
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import listed, sentence
from psdesc._generate.paddlerec import feeding
from psdesc._generate.paddlerec.feeding import ConfigEdit
from psdesc._generate.paddlerec.rules import TRAINER_NEEDS
from psdesc._generate.paddlerec.scripts import AUC_STATISTICS, BATCH, GPUBOX, OFFLINE_INFER, ONLINE, Setup

_USUAL = {
    "train_batch_size": 32,
    "batch_size": 32,
    "thread_num": 1,
    "epochs": 1,
    "print_interval": 100,
    "use_gpu": False,
    "sync_mode": "async",
    "geo_step": 400,
    "model_save_path": "output_model",
}
_MEANINGS = {
    "train_data_dir": "the folder of the data",
    "data_dir": "the folder of the data",
    "train_reader_path": "the name of the reader's file, without `.py`",
    "pipe_command": "a command that prints a MultiSlot line for each example on its standard input",
    "start_day": 'the first day to train on, such as "20190720"',
    "end_day": "the last day",
    "init_model_path": "a checkpoint that a trainer has saved",
}
"""Of the keys that have no usual value."""
_KEEP_STATISTICS = (
    "auc, batch_auc, [self.batch_stat_pos, self.batch_stat_neg, self.stat_pos, self.stat_neg] = "
    "paddle.static.auc(...)"
)
_DAY = "%Y%m%d"
_MINUTES_A_DAY = 24 * 60
_MOST_DAYS = 366


def missing_keys(setup: Setup) -> Iterator[Finding]:
    """And a `reader_type` that the trainer cannot use."""
    script, types = setup.trainer.script, setup.trainer.reader_types
    if types and (kind := setup.get("reader_type", types[0])) not in types:
        usable = next((each for each in types if each.lower() == str(kind).lower()), types[0])
        message = f"{script} does not train with the `reader_type` `{kind}`."
        yield TRAINER_NEEDS.finding(message, setup.at("reader_type"), fix=_do({"reader_type": usable}))
    keys = [*setup.trainer.keys, "geo_step"] if setup.get("sync_mode") == "geo" else setup.trainer.keys
    if missing := [key for key in keys if setup.get(key) is None]:
        change = _values_for(setup, missing)
        fixes = [f"{sentence(str(change))}."] if change.settings else []
        fixes += [f"Set `{key}` to {_MEANINGS[key]}." for key in missing if key not in change.settings]
        message = f"{script} needs {listed(missing, most=12)} under `runner`, and raises without."
        yield TRAINER_NEEDS.finding(message, setup.at(missing[0]), fix=" ".join(fixes))


def _do(settings: dict[str, object]) -> str:
    return f"{sentence(str(ConfigEdit(settings)))}."


def _values_for(setup: Setup, missing: list[str]) -> ConfigEdit:
    known: dict[str, object] = {**_USUAL, "thread_num": setup.get("train_thread_num") or 1}
    if setup.trainer is GPUBOX:
        known |= {"use_gpu": True, "sync_mode": "gpubox"}
    if days := _days_at_hand(setup):
        known |= {"start_day": days[0], "end_day": days[-1]}
    if script := feeding.reader_script(setup):
        known["train_reader_path"] = script.stem
    settings, reader = {key: known[key] for key in missing if key in known}, None
    if setup.trainer.data_key in missing and not setup.trainer.online and (sample := feeding.sample(setup)):
        reader = sample[1]
    elif "pipe_command" in missing:
        reader = feeding.reader_for_the_data(setup)
    elif "train_reader_path" in missing and script and (setup.folder / script.name).is_file():
        piping = feeding.piping_through(setup, setup.folder / script.name)
        reader = ConfigEdit({key: value for key, value in piping.items() if value != setup.get(key)})
    return ConfigEdit({**settings, **reader.settings}, reader.command) if reader else ConfigEdit(settings)


def _days_at_hand(setup: Setup) -> list[str]:
    """Those that have a folder, or else those of `days`, which an earlier online trainer read."""
    names = [entry.name for entry in feeding.entries(feeding.data_folder(setup))]
    return [name for name in names if _day(name)] or re.findall(r"\d{8}", str(setup.get("days")))


def _day(written: object) -> datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.strptime(str(written), _DAY) if len(str(written)) == len("YYYYMMDD") else None
    return None


def missing_attributes(setup: Setup, attributes: Collection[str], model_file: str) -> Iterator[Finding]:
    script, at = setup.trainer.script, Location(model_file)
    if missing := [name for name in setup.trainer.attributes if name not in attributes]:
        message = f"{script} reads {listed(missing)} of the model, which does not set that."
        fix = "At the end of `net`, set `self.inference_target_var` to the prediction."
        if setup.trainer is ONLINE and missing != ["inference_target_var"]:
            fix = f"Launch it with {BATCH.script}, or set them in `net` as PaddleRec's slot_dnn model does."
        elif setup.trainer is OFFLINE_INFER:
            fix = "At the end of `net`, set `self.all_vars` to a list of the variables to dump."
        yield TRAINER_NEEDS.finding(message, at, fix=fix)
    missing = [name for name in AUC_STATISTICS if name not in attributes]
    if missing and setup.trainer in (BATCH, GPUBOX) and setup.is_on("use_auc"):
        message = f"With `use_auc`, {script} reads {listed(missing)} of the model, which does not set that."
        fix = f"{_do({'use_auc': False})} To keep the AUC instead, write `{_KEEP_STATISTICS}` in `net`."
        yield TRAINER_NEEDS.finding(message, setup.at("use_auc"), fix=fix)


def missing_data(setup: Setup) -> tuple[Finding, ConfigEdit] | None:
    """With the change to a sample that its fix offers, which is empty if there is none."""
    key, script = setup.trainer.data_key, setup.trainer.script
    written, folder = setup.get(key), feeding.data_folder(setup)
    if isinstance(written, list) and written:
        message = f"{script} takes one folder as `{key}`, and raises on a list."
        first = ConfigEdit({key: str(written[0])})
        return TRAINER_NEEDS.finding(message, setup.at(key), fix=f"{sentence(str(first))}."), first
    if folder and setup.trainer.online:
        finding = _missing_passes(setup, folder)
        return (finding, ConfigEdit({})) if finding else None
    if not folder or feeding.holds_data(folder):
        return None
    state, fix = "has no files" if folder.is_dir() else "does not exist", "Put the data there."
    if inner := next(filter(os.path.isdir, feeding.entries(folder)), None):
        state, fix = (
            f"holds the folder `{inner.name}`, which {script} takes for a file",
            "Keep only files there.",
        )
    elif scripts := [setup.shown(file) for file in _shell_scripts(setup) if "data" in file.name]:
        fix = f"Put the data there; see {listed(scripts)}."
    change = ConfigEdit({})
    if sample := feeding.sample(setup):
        change = sample[1]
        fix += f" To run on the data of {sample[0].name} instead, {change}."
    return TRAINER_NEEDS.finding(f"`{setup.shown(folder)}` {state}.", setup.at(key), fix=fix), change


def _shell_scripts(setup: Setup) -> list[Path]:
    places = (setup.folder, setup.folder / "data")
    return [file for place in places for file in feeding.entries(place) if file.suffix == ".sh"]


def _missing_passes(setup: Setup, folder: Path) -> Finding | None:
    """The online trainer lists `DAY/HHMM` for each split of each day, unless it waits for a done file."""
    first, last = _day(setup.get("start_day")), _day(setup.get("end_day"))
    minutes, together = setup.get("split_interval", 5), setup.get("split_per_pass", 1)
    if not (first and last and all(isinstance(n, int) and n > 0 for n in (minutes, together))):
        return None
    # A job that resumes needs none of the days that it has done.
    if (
        setup.get("data_donefile")
        or (setup.path(str(setup.get("model_save_path"))) / "donefile.txt").exists()
    ):
        return None
    days = (first + timedelta(days=n) for n in range(min((last - first).days + 1, _MOST_DAYS)))
    splits = range(_MINUTES_A_DAY // minutes // together * together)
    wanted = (folder / f"{day + timedelta(minutes=n * minutes):{_DAY}/%H%M}" for day in days for n in splits)
    if not (lacking := next((each for each in wanted if not each.is_dir()), None)):
        return None
    message = (
        f"`{setup.shown(lacking)}` does not exist. {ONLINE.script} lists such a folder for every {minutes} "
        "minutes from `start_day` to `end_day`."
    )
    fix = "Make those folders, or set `start_day`, `end_day` and `split_interval` to fit the data."
    for file in _shell_scripts(setup):
        if all(word in text_if_any(file) for word in ("mkdir", lacking.parent.name)):
            there = "" if file.parent == setup.cwd else f"cd {setup.shown(file.parent)} && "
            fix += f" `{there}bash {file.name}` makes some for that day."
    return TRAINER_NEEDS.finding(message, setup.at("train_data_dir"), fix=fix)


def unquoted_days(setup: Setup) -> Iterator[Finding]:
    if setup.trainer.online and isinstance(day := setup.get("start_day"), int):
        message = f"{ONLINE.script} joins `start_day` into a path, and raises on a number."
        yield TRAINER_NEEDS.finding(message, setup.at("start_day"), fix=_do({"start_day": str(day)}))
