"""All that stands in the way of one of PaddleRec's trainers. The launch itself shows only the first."""

import argparse
import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from psdesc._core.errors import InputError, PsdescError
from psdesc._core.files import text_if_any
from psdesc._core.findings import Finding, Location
from psdesc._core.settings import Values
from psdesc._core.wording import listed, sentence
from psdesc._core.yaml_tree import read_yaml
from psdesc._generate.paddlerec import feeding, needs
from psdesc._generate.paddlerec.feeding import ConfigEdit
from psdesc._generate.paddlerec.rules import TRAINER_NEEDS
from psdesc._generate.paddlerec.scripts import (
    BATCH,
    FEDERATED,
    GPUBOX,
    HELPERS,
    OFFLINE_INFER,
    ONLINE,
    SCRIPTS,
    Setup,
)
from psdesc._generate.strategy.keys import strategy_keys
from psdesc._generate.strategy.loader import loader_findings
from psdesc._generate.strategy.reader import read_strategy
from psdesc._model.paddlerec import config_of
from psdesc._run.rehearsal.launch import Event, Launch
from psdesc._run.rehearsal.remedies import sources

_MODEL_FILE = "static_model.py"
_BROKEN_SWITCHES = {
    "need_prune": ("self.model.prune_feed_vars", "reads `self.model`, which it never sets"),
    "need_train_dump": ('self.model, "train_dump_fields"', "reads `self.model`, which it never sets"),
    "prefetch": (
        "self.prefetch_next_dataset(day, pass_id)",
        "fails on its last pass: it starts to load the day after `end_day`, and never waits for that",
    ),
}
"""Of the online trainer: the code that each switch turns on, and what is wrong with that."""


def paddlerec_launch(launch: Launch) -> "PaddleRecLaunch | None":
    """None unless the launch ran one of PaddleRec's trainers, on a config that can be read."""
    starts = (event for event in launch.all("start") if event["argv"])
    if not (start := next((event for event in starts if Path(event["argv"][0]).name in SCRIPTS), None)):
        return None
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("-m", "--config_yaml", default="")
    parser.add_argument("-o", "--opt", nargs="*", default=[])
    # The trainer has then said what is wrong with its arguments or its config.
    with contextlib.suppress(argparse.ArgumentError, PsdescError):
        arguments = parser.parse_known_args(start["argv"][1:])[0]
        options = {key: value for key, _, value in (each.strip().partition("=") for each in arguments.opt)}
        return PaddleRecLaunch(launch, start, arguments.config_yaml, options)
    return None


class PaddleRecLaunch:
    """A trainer script, its config and its interpreter. Its files are read as it sees them, never run."""

    def __init__(self, launch: Launch, start: Event, config: str, options: dict[str, str]) -> None:
        self._launch, self._start, self._options = launch, start, options
        self.tools = Path(start["cwd"], start["argv"][0]).resolve().parent
        """The folder of PaddleRec's own code."""
        self._script = launch.seen(str(Path(start["cwd"], start["argv"][0])))
        self._helpers = self._script.parent.parent / HELPERS
        self._config = launch.seen(str(Path(start["cwd"], config)))
        self._model = self._config.with_name(_MODEL_FILE)
        self._setup = Setup(
            SCRIPTS[self._script.name],
            config_of(self._config, self._config.parent) | options,
            Values(read_yaml(self._config), strategy_keys(pslib=False), Location(str(self._config))),
            self._config.parent,
            launch.seen(start["cwd"]),
            next(filter(self._is_the_trainers, ("python", "python3")), shlex.quote(start["python"])),
            launch.seen("/"),
        )

    def blockers(self) -> list[Finding]:
        return [self._for_the_user(finding) for finding in self._blockers()]

    def at_its_key(self, finding: Finding) -> Finding:
        """A finding about a setting that the config writes, at that line."""
        values = self._setup.values
        sections = (values, *values.named.get("table_parameters", {}).values())
        places = (setting.at for section in sections for setting in section.settings.values())
        if at := next((each for each in places if each.field == finding.field), None):
            return self._for_the_user(replace(finding, file=at.file, line=at.line))
        return finding

    def other_reader(self) -> str | None:
        """A fix for a reader that does not fit the data, if a config beside this one has another."""
        change = feeding.reader_for_the_data(self._setup)
        return f"To read this data as the model's other configs do, {change}." if change else None

    def _for_the_user(self, finding: Finding) -> Finding:
        if finding.file:
            file = finding.file.removeprefix(str(self._setup.root).rstrip("/"))
            finding = replace(finding, file=self._launch.place((file, None)).file)
        if finding.fix and finding.field in self._options:
            finding = replace(finding, fix=f"{finding.fix} The command's `-o` overrides the file.")
        return finding

    def _which(self, program: str) -> str | None:
        if "/" in program:
            program = str(Path(self._start["cwd"], program))
        return shutil.which(program, path=self._start["path"])

    def _is_the_trainers(self, python: str) -> bool:
        """A virtual environment's interpreters are links, so the folder counts too."""
        found, own = self._which(python), Path(self._start["python"])
        with contextlib.suppress(OSError):
            return bool(found and Path(found).parent.samefile(own.parent) and own.samefile(found))
        return False

    def _blockers(self) -> Iterator[Finding]:
        """Each is judged as if the fixes before it had been followed, so that no two fixes disagree."""
        if not self._model.is_file():
            yield TRAINER_NEEDS.finding(
                f"There is no {_MODEL_FILE} beside this config, and only a static model runs on servers.",
                Location(str(self._config)),
                fix=f"Write a {_MODEL_FILE}. A dygraph_model.py trains only with tools/trainer.py.",
            )
            return
        if self._setup.trainer is FEDERATED:
            yield TRAINER_NEEDS.finding(
                f"{FEDERATED.script} waits for a coordinator after each epoch, and this launch has none.",
                Location(str(self._script)),
                fix=f"A rehearsal cannot start one. To run the job without, launch it with {BATCH.script}.",
            )
            self._setup = self._setup._replace(trainer=BATCH)
        yield from self._of_the_devices()
        yield from self._of_the_model()
        own_reader = feeding.reader_script(self._setup)
        for _ in ("the config's data", "the first folder of its list"):
            if lacking := needs.missing_data(self._setup):
                yield lacking[0]
                self._setup = self._setup.changed(lacking[1].settings)
                if not lacking[1].settings:
                    break
        yield from needs.missing_keys(self._setup)
        yield from needs.unquoted_days(self._setup)
        yield from self._of_the_switches()
        yield from self._of_the_pipe(keeps_its_reader=own_reader == feeding.reader_script(self._setup))
        yield from self._missing_modules()
        yield from (finding for finding in self._of_the_values() if finding.field not in self._options)

    def _of_the_values(self) -> Iterator[Finding]:
        try:
            strategy = read_strategy(self._config)
        except InputError as error:
            yield from error.findings
        else:
            # A model that calls `float` takes the optimizer's numbers as text too.
            yield from loader_findings(strategy._replace(tried_on_model="float(" in text_if_any(self._model)))

    def _of_the_devices(self) -> Iterator[Finding]:
        setup = self._setup
        if not self._launch.first("paddle", has_gpu=False):
            return
        settings: dict[str, object] = {}
        if setup.get("sync_mode") in ("gpubox", "heter"):
            settings["sync_mode"] = "async"
        if setup.is_on("use_gpu") and setup.trainer is not OFFLINE_INFER:
            settings["use_gpu"] = False
        steps = [str(ConfigEdit(settings))] if settings else []
        if setup.trainer is GPUBOX:
            steps.append(f"launch it with {BATCH.script}")
            self._setup = setup._replace(trainer=BATCH)
        if steps:
            self._setup = self._setup.changed(settings)
            yield TRAINER_NEEDS.finding(
                "This job needs a GPU, and this build of Paddle has no support for one.",
                setup.at(next(iter(settings), "use_gpu")),
                fix=f"To run it on CPUs, {', and '.join(steps)}.",
            )

    def _of_the_model(self) -> Iterator[Finding]:
        if (attributes := sources.model_attributes(self._model)) is not None:
            if self._setup.trainer is ONLINE and "metric_list" not in attributes:
                yield from needs.missing_attributes(self._setup, attributes, str(self._model))
                self._setup = self._setup._replace(trainer=BATCH)
            yield from needs.missing_attributes(self._setup, attributes, str(self._model))
        if renamed := sources.renamings(self._model):
            at = Location(str(self._model), renamed[0][0])
            yield TRAINER_NEEDS.finding("The model uses names that Paddle 2.6 lacks.", at, fix=renamed[1])

    def _of_the_switches(self) -> Iterator[Finding]:
        setup, code = self._setup, text_if_any(self._script)
        for key, (turned_on, fault) in _BROKEN_SWITCHES.items():
            if setup.trainer is ONLINE and setup.is_on(key) and turned_on in code:
                fix = f"{sentence(str(ConfigEdit({key: False})))}."
                yield TRAINER_NEEDS.finding(f"With `{key}`, {ONLINE.script} {fault}.", setup.at(key), fix=fix)
        checkpoint = setup.get("init_model_path") if setup.trainer is OFFLINE_INFER else None
        if isinstance(checkpoint, str) and not (
            feeding.is_remote(checkpoint) or setup.path(checkpoint).is_dir()
        ):
            yield TRAINER_NEEDS.finding(
                f"`{checkpoint}` does not exist, so there is no model to predict with.",
                setup.at("init_model_path"),
                fix=f"Train first: {ONLINE.script} saves such a folder as `model_save_path`/DAY/PASS.",
            )

    def _of_the_pipe(self, *, keeps_its_reader: bool) -> Iterator[Finding]:
        setup, words = self._setup, feeding.pipe_words(self._setup)
        if not keeps_its_reader or not (script := feeding.reader_script(setup)):
            return
        causes = []
        if re.fullmatch(r"python[\d.]*", Path(words[0]).name) and not self._is_the_trainers(words[0]):
            missing = self._missing(self._which(words[0]), [script])
            if missing is None:
                causes.append(f"`{words[0]}` is not installed")
            elif set(missing) - set(self._missing(self._start["python"], [script]) or ()):
                causes.append(f"`{words[0]}` is not the trainer's interpreter, and lacks {listed(missing)}")
        beside = script
        if not script.is_file():
            causes.append(f"the trainer will not find `{script.name}` by this path")
            beside = setup.folder / script.name
        if causes:
            if not beside.is_file():
                change = feeding.reader_for_the_data(setup)
            elif beside is script:
                change = ConfigEdit({"pipe_command": f"{setup.python} {shlex.join(words[1:])}"})
            else:
                change = ConfigEdit(feeding.piping_through(setup, beside))
            fix = f"{sentence(str(change))}." if change else f"Put `{script.name}` beside the config."
            message = f"The `pipe_command` cannot run: {', and '.join(causes)}."
            yield TRAINER_NEEDS.finding(message, setup.at("pipe_command"), fix=fix)
            self._setup = setup.changed(change.settings if change else {})

    def _imports(self, scripts: list[Path]) -> dict[str, tuple[Path, int]]:
        return sources.outside_imports(scripts, [self._script.parent, self._setup.folder, self._helpers])

    def _missing(self, python: str | None, scripts: list[Path]) -> list[str] | None:
        if not python:
            return None
        folder = self._start["cwd"] if Path(self._start["cwd"]).is_dir() else os.curdir
        return sources.missing_modules(python, self._imports(scripts), self._start["python_path"], folder)

    def _missing_modules(self) -> Iterator[Finding]:
        scripts, words = [self._script, self._model], feeding.pipe_words(self._setup)
        if (reader := feeding.reader_script(self._setup)) and self._is_the_trainers(words[0]):
            scripts.append(reader)
        if missing := self._missing(self._start["python"], scripts):
            file, line = self._imports(scripts)[missing[0]]
            yield TRAINER_NEEDS.finding(
                f"The trainer's interpreter lacks {listed(missing, most=12)}.",
                Location(str(file), line),
                fix=f"Run `{sources.install_command(self._start['python'], missing)}`.",
            )
