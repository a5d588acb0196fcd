"""A PaddleRec model folder, built by Paddle in a process of its own. This runs the user's code."""

import contextlib
import os
import pickle
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from psdesc._core.errors import InputError, PsdescError, cannot_run
from psdesc._core.files import StrPath, read_bytes, read_text, real_path, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import PROGRAM_BYTES, YAML_BYTES
from psdesc._core.rules import NUMBER_AS_TEXT
from psdesc._core.yaml_tree import as_yaml_number, read_yaml, require_within_limits
from psdesc._guest.plan import CRASH_FILE, EXPORT, ExportPlan, write_input
from psdesc._guest.script.journal import users_place
from psdesc._model.call_stacks import findable
from psdesc._model.model import Model
from psdesc._model.program_desc import read_program
from psdesc._model.rules import MODEL_NOT_BUILT, NO_JOB, PROGRAM_ASSUMPTION
from psdesc._model.saved import PROGRAM_FILES, program_folders
from psdesc._processes.interpreter import PaddlePython, find_paddle_python
from psdesc._processes.supervisor import ClusterError, scratch_folder

DEFAULT_CONFIG = "config.yaml"
_BUILD_SECONDS = 600
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+", re.ASCII)
_HAND_IT_OVER = "It must end in `fleet.distributed_optimizer(optimizer, strategy).minimize(loss)`."
_SAME_AT_LAUNCH = "Check this line and the optimizer's options: every role of the launch would raise here."
_NO_PENALTY = (
    "A `sparse_embedding` cannot have a regularizer, its own or the optimizer's `weight_decay`. Add the "
    "penalty on the looked-up rows to the loss."
)
_CONVENTION = "It defines `StaticModel(config)`, with `create_feeds()`, `net(feeds)` and `create_optimizer`."


class PaddleRecBuild(NamedTuple):
    model: Model
    attributes: dict[str, list[str]]
    """Those of the `StaticModel`, each with the names of the variables that it holds."""
    sources: list[Path]
    config: Path | None
    keys: list[str]
    """Those of the config that the model read."""


def build_paddlerec(
    file: Path,
    strategy: object,
    paddle_python: StrPath | None,
    *,
    options: Mapping[str, object] | None = None,
    feed_calls: int = 2,
) -> PaddleRecBuild:
    """`file` is the folder's static_model.py, and `strategy` its config, which `options` override."""
    read_bytes(file, limit=YAML_BYTES)
    source, findings = _config_source(file, strategy)
    config = config_of(source, real_path(file.parent))
    config |= {key: _typed_like(key, value, config.get(key)) for key, value in (options or {}).items()}
    python = find_paddle_python(paddle_python, purpose="A PaddleRec model folder")
    outcome, texts = _build_as_launched(python, file, config, feed_calls)
    parts = [read_program(main, str(file), startup, str(file)) for main, startup in outcome["programs"]]
    programs = [part.program for part in parts]
    assumed = [finding for part in parts for finding in part.assumed]
    assumed += _optimizer_findings(outcome, file, config)
    assumed += [_number_as_text(source, key, config[key]) for key in texts]
    if all(op.is_forward for op in programs[0].blocks[0].ops):
        programs[0] = replace(programs[0], losses=tuple(outcome["losses"]))
    feeds = {var.name for program in programs for var in program.feeds}
    slots = outcome["slots"] if feeds.issuperset(outcome["slots"]) else []
    return PaddleRecBuild(
        Model(programs=tuple(programs), slots=tuple(slots), findings=(*findings, *assumed)),
        outcome["attributes"],
        list(map(Path, outcome["sources"])),
        source if isinstance(source, Path) else None,
        [key for key in outcome["keys"] if "." in key and key not in (options or ())],
    )


def _typed_like(key: str, value: object, old: object) -> object:
    """As PaddleRec's `-o` does: text takes the type of the value that it replaces."""
    if not isinstance(value, str) or not isinstance(old, int | float):
        return value
    try:
        return value.lower() == "true" if isinstance(old, bool) else type(old)(value)
    except ValueError:
        raise cannot_run(f"`{key}` is {old!r} in the config, so it cannot be `{value}`.") from None


def _optimizer_findings(outcome: dict[str, Any], file: Path, config: dict[str, Any]) -> list[Finding]:
    """Errors where the launch would call `create_optimizer(strategy)`, and stop there or make no job."""
    # A PSLib script makes its optimizer itself.
    called = "optimizer_at" in outcome and str(config.get("runner.dialect")).lower() != "pslib"
    has_mode = "runner.sync_mode" in config
    if error := outcome.get("optimizer_error"):
        at = _place(error if error["file"] else outcome.get("optimizer_at", error), file)
        message = f"`create_optimizer(strategy)` raised {error['cause']}"
        if called and (has_mode or outcome["takes_strategy"]):
            fix = _SAME_AT_LAUNCH if outcome["takes_strategy"] else _HAND_IT_OVER
            if "SelectedRows DO NOT" in error["cause"]:
                fix = _NO_PENALTY
            return [MODEL_NOT_BUILT.finding(f"{message}.", at, fix=fix)]
        message += ", so the optimizer is assumed to be the config's."
        return [PROGRAM_ASSUMPTION.finding(message, at, severity="warning")]
    if called and has_mode and not outcome["distributed"]:
        message = "`create_optimizer(strategy)` hands no loss to `fleet.distributed_optimizer`."
        return [NO_JOB.finding(message, _place(outcome["optimizer_at"], file), fix=_HAND_IT_OVER)]
    return []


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


def _build_as_launched(
    python: PaddlePython, file: Path, config: dict[str, Any], feed_calls: int
) -> tuple[dict[str, Any], list[str]]:
    """With the keys whose text, such as `5e-6`, had to be made a number for the model to be built."""
    numbers = {k: float(v) for k, v in config.items() if isinstance(v, str) and _EXPONENT.fullmatch(v)}
    if not numbers:
        return _build(python, file, config, feed_calls), []
    with contextlib.suppress(InputError):
        outcome = _build(python, file, config, feed_calls)
        if "optimizer_error" not in outcome:
            return outcome, []
    outcome = _build(python, file, config | numbers, feed_calls)
    return outcome, [key for key in numbers if key in outcome["keys"] and "optimizer_error" not in outcome]


def _number_as_text(source: Path | Mapping[Any, Any], key: str, text: str) -> Finding:
    at = Location(field=key)
    if isinstance(source, Path):
        node = read_yaml(source)
        for step in key.split("."):
            node = node.content.get(step, node) if node.kind == "map" else node
        at = Location(str(source), node.line, key)
    message = f"To PaddleRec's loader `{text}` is text, and the model raises unless it gets a number."
    return NUMBER_AS_TEXT.finding(message, at, fix=f"Write `{as_yaml_number(float(text))}`.")


def _build(python: PaddlePython, file: Path, config: dict[str, Any], feed_calls: int) -> dict[str, Any]:
    """What the model's code did, with the bytes of each main and startup program under `programs`."""
    with scratch_folder() as scratch:
        try:
            write_input(scratch, ExportPlan(str(real_path(file.parent)), config, PROGRAM_FILES, feed_calls))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            message = f"The config holds a value that cannot be passed to the model: {error}."
            raise cannot_run(message) from None
        try:
            outcome: dict[str, Any] = python.run_alone(scratch, EXPORT, timeout_s=_BUILD_SECONDS)
        except ClusterError as error:
            crash = _crash(scratch / CRASH_FILE, file)
            raise crash or cannot_run(error.finding.message, Location(str(file))) from None
        if "import_error" in outcome:
            raise cannot_run(f"Paddle cannot be imported in {python.executable}: {outcome['import_error']}.")
        if "error" in outcome:
            raise _failure(outcome["error"], file, python)
        programs = [
            [read_bytes(folder / name, limit=PROGRAM_BYTES) for name in PROGRAM_FILES]
            for folder in program_folders(scratch)
        ]
    return outcome | {"programs": programs}


def _crash(stack_file: Path, file: Path) -> InputError | None:
    stack = stack_file.read_text(errors="replace") if stack_file.exists() else ""
    if not (fatal := re.match(r"Fatal Python error: (.+)", stack)):
        return None
    frames = [(name, int(line)) for name, line in re.findall(r'File "(.+)", line (\d+)', stack)]
    name, line = users_place(frames) or (None, None)
    message = f"Building the model crashed Paddle ({fatal[1].lower()})."
    fix = "Check this line, and the layers and options that it uses: every role of the launch would die here."
    return InputError(MODEL_NOT_BUILT.finding(message, _place({"file": name, "line": line}, file), fix=fix))


def _failure(error: dict[str, Any], file: Path, python: PaddlePython) -> PsdescError:
    at, cause = _place(error, file), error["cause"]
    if error["is_import"]:
        fix = f"Install what it needs for {python.executable}, or use the Paddle that it was written for."
        return cannot_run(f"The model cannot be imported: {cause}.", at, fix=fix)
    fix = "Check this line, and the keys that it reads from the config." if at.line else _CONVENTION
    return InputError(MODEL_NOT_BUILT.finding(f"Building the model raised {cause}.", at, fix=fix))


def _place(error: dict[str, Any], file: Path) -> Location:
    return (
        Location(findable(error["file"], str(file)), error["line"]) if error["file"] else Location(str(file))
    )


class _Loader(yaml.SafeLoader):
    """Types values as PaddleRec's loader does, and passes over tags."""


def _untagged(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return loader.construct_mapping(node, deep=True) if isinstance(node, yaml.MappingNode) else node.value


_Loader.add_multi_constructor("", _untagged)


def config_of(source: Path | Mapping[Any, Any], folder: Path) -> dict[str, Any]:
    """What PaddleRec hands to the model in `folder`: one flat dict with dotted keys."""
    if isinstance(source, Mapping):
        require_within_limits(source)
        return {**_flat(source), "config_abs_dir": str(folder)}
    # This names the line of a mistake, and refuses a file whose aliases blow it up.
    read_yaml(source)
    try:
        documents = list(yaml.load_all(read_text(source, limit=YAML_BYTES), _Loader))
    except (yaml.YAMLError, ValueError) as error:
        cause = getattr(error, "problem", None) or error
        raise unreadable(source, f"PaddleRec's YAML loader refuses this file: {cause}.") from None
    settings = next(document for document in documents if document is not None)
    return {
        **config_of(settings if isinstance(settings, dict) else {}, folder),
        "yaml_path": str(source.absolute()),
    }


def _flat(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
