"""A PaddleRec model folder, built by Paddle in a process of its own. This runs the user's code."""

import json
import os
import pickle
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from psdesc._base.errors import InputError, PsdescError, cannot_run
from psdesc._base.files import StrPath, read_bytes, real_path
from psdesc._base.findings import Finding, Location
from psdesc._base.limits import PROGRAM_BYTES, YAML_BYTES
from psdesc._base.paddle_python import PaddlePython, find_paddle_python
from psdesc._program.call_stacks import findable
from psdesc._program.model import Model
from psdesc._program.paddlerec_config import config_of
from psdesc._program.program_desc import read_program
from psdesc._program.rules import MODEL_NOT_BUILT, PROGRAM_ASSUMPTION
from psdesc._program.saved import MAIN_FILE, STARTUP_FILE

DEFAULT_CONFIG = "config.yaml"
_SCRIPT = Path(__file__).with_name("paddlerec_script.py")
_BUILD_SECONDS = 600
_LONGEST_CAUSE = 400
_CONVENTION = (
    "It defines `StaticModel(config)`, with `create_feeds()`, `net(feeds)` and `create_optimizer()`."
)


def read_paddlerec(file: Path, strategy: object, paddle_python: StrPath | None) -> Model:
    """`file` is the folder's static_model.py, and `strategy` its config."""
    read_bytes(file, limit=YAML_BYTES)
    folder = real_path(file.parent)
    source, findings = _config_source(file, strategy)
    config = config_of(source, folder)
    python = find_paddle_python(paddle_python, purpose="A PaddleRec model folder")
    with tempfile.TemporaryDirectory(prefix="psdesc-") as scratch:
        outcome = _build(python, file, config, Path(scratch))
        if "error" in outcome:
            raise _failure(outcome, file, python)
        main, startup = (
            read_bytes(Path(scratch, name), limit=PROGRAM_BYTES) for name in (MAIN_FILE, STARTUP_FILE)
        )
    program, assumed = read_program(main, str(file), startup, str(file))
    if error := outcome.get("optimizer_error"):
        message = (
            f"`create_optimizer()` fails without a strategy ({_cause(error)}), so the optimizer is "
            "assumed to be the config's."
        )
        assumed.append(PROGRAM_ASSUMPTION.finding(message, _place(error, file), severity="warning"))
    if all(op.is_forward for op in program.blocks[0].ops):
        program = replace(program, losses=tuple(outcome["losses"]))
    slots = outcome["slots"] if {var.name for var in program.feeds}.issuperset(outcome["slots"]) else []
    return Model(programs=(program,), slots=tuple(slots), findings=(*findings, *assumed))


def _config_source(file: Path, strategy: object) -> tuple[Path | Mapping[Any, Any], list[Finding]]:
    if isinstance(strategy, Mapping):
        return strategy, []
    if isinstance(strategy, str | os.PathLike):
        return Path(strategy), []
    config = file.with_name(DEFAULT_CONFIG)
    fix = "To use another config, save the program with `psdesc export --strategy FILE`, and give that."
    if not config.is_file():
        message = f"A PaddleRec model is built from a config, and this folder has no {DEFAULT_CONFIG}."
        raise cannot_run(message, Location(str(file.parent)), fix=fix)
    message = f"No config was named, so the model was built from {DEFAULT_CONFIG}."
    return config, [PROGRAM_ASSUMPTION.finding(message, Location(str(config)), fix=fix)]


def _build(python: PaddlePython, file: Path, config: dict[str, Any], scratch: Path) -> dict[str, Any]:
    folder, log, outcome = real_path(file.parent), scratch / "log", scratch / "outcome.json"
    # Some ops list their inputs in the order of a set.
    environment = python.environment() | {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    try:
        pickled = pickle.dumps(config, protocol=4)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise cannot_run(f"The config holds a value that cannot be passed to the model: {error}.") from None
    try:
        with log.open("wb") as output:
            done = subprocess.run(
                python.command(_SCRIPT, folder, scratch),
                input=pickled,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=environment,
                timeout=_BUILD_SECONDS,
                check=False,
            )
    except subprocess.TimeoutExpired:
        message = f"The model was still being built after {_BUILD_SECONDS} s, and was stopped."
        raise cannot_run(message, Location(str(file))) from None
    if not outcome.exists():
        code = done.returncode
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        last = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])[:_LONGEST_CAUSE]
        message = f"The process that builds the model {how}." + (f" Its last line: {last}" if last else "")
        raise cannot_run(message, Location(str(file)))
    result: dict[str, Any] = json.loads(outcome.read_bytes())
    return result


def _failure(outcome: dict[str, Any], file: Path, python: PaddlePython) -> PsdescError:
    error = outcome["error"]
    at, cause = _place(error, file), _cause(error)
    if not outcome["paddle_imported"]:
        return cannot_run(f"Paddle cannot be imported in {python.executable}: {cause}.")
    if error["type"] in ("ModuleNotFoundError", "ImportError"):
        fix = f"Install what it needs for {python.executable}, or use the Paddle that it was written for."
        return cannot_run(f"The model cannot be imported: {cause}.", at, fix=fix)
    fix = "Check this line, and the keys that it reads from the config." if at.line else _CONVENTION
    return InputError(MODEL_NOT_BUILT.finding(f"Building the model raised {cause}.", at, fix=fix))


def _place(error: dict[str, Any], file: Path) -> Location:
    return (
        Location(findable(error["file"], str(file)), error["line"]) if error["file"] else Location(str(file))
    )


def _cause(error: dict[str, Any]) -> str:
    # An error of Paddle's C++ side starts with both call stacks, and ends with the place in its source.
    text = re.split(r"Error Message Summary:\n-+|\n    (?=\w+Error: )", error["text"])[-1]
    text = " ".join(re.sub(r"\(at \S+:\d+\)", "", text).split())[:_LONGEST_CAUSE].rstrip(".")
    return f"{error['type']}: {text}" if text else str(error["type"])
