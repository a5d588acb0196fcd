"""What the commands' options can be, and the checks of the library's arguments."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from psdesc._core.errors import cannot_run
from psdesc._core.limits import CLUSTER_ROLES
from psdesc._core.wording import suggest

Engine = Literal["torch", "paddle"]
Device = Literal["auto", "cpu", "cuda"]
FailOn = Literal["any", "behaviour", "checkpoint"]
PaddleRecTrainer = Literal["batch", "online", "gpubox"]
FileKind = Literal["project", "strategy"]
OnProgress = Callable[[str, int, int], None]
"""Called with the phase, the steps done and the steps planned."""
PROJECT_FILE = "psdesc.yaml"
DEFAULT_ROUNDS = 2
DEFAULT_STEPS = 40
FULL_STEPS = 800
"""A rate that is too high can take hundreds of steps to show."""
DEFAULT_BATCH_SIZE = 64
DEFAULT_TIMEOUT_S = 300.0


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise cannot_run(f"`{name}` cannot be {value!r}.", fix=suggest(str(value), choices))


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise cannot_run(f"`{name}` must be a whole number from {least} to {most:,}, not {value!r}.")


def timeout_of(timeout: object) -> float:
    if timeout is None:
        return DEFAULT_TIMEOUT_S
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise cannot_run(f"`timeout` must be a positive number of seconds, not {timeout!r}.")
    return timeout


def given_names(**options: object) -> list[str]:
    """The names of those that are set."""
    return [
        name for name, value in options.items() if value is not None and value is not False and value != ()
    ]


def require_unset(situation: str, **options: object) -> None:
    for name in given_names(**options):
        raise cannot_run(f"`{name}` has no effect {situation}.")


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """How many processes of each role a job runs on."""

    servers: int = 1
    trainers: int = 1
    heter_trainers: int = 0

    def __post_init__(self) -> None:
        for role, count in asdict(self).items():
            require_whole(role, count, 0 if role == "heter_trainers" else 1, CLUSTER_ROLES)


def as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise cannot_run(f"`{name}` is a path, not a {type(value).__name__}.")
    return Path(value)


def as_names(names: Any) -> tuple[str, ...]:
    """One name or many, each as text or as a Paddle variable."""
    several = isinstance(names, Iterable) and not isinstance(names, str) and not hasattr(names, "name")
    items = names if several else [] if names is None else [names]
    found = tuple(getattr(item, "name", item) for item in items)
    if wrong := [name for name in found if not isinstance(name, str)]:
        raise cannot_run(
            f"A loss, a slot, a job or a rule is given by its name, as text, not as {wrong[0]!r}."
        )
    return found


class JobLaunch(NamedTuple):
    """The arguments of a job's rehearsal."""

    command: list[str]
    cwd: Path
    paths: dict[str, Path]
    rounds: int
    timeout: float | None
    allow_unisolated: bool
