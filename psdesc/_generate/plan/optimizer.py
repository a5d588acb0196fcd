"""The optimizer that Paddle's generator sees: the program's ops if it has them, or else the strategy's."""

from typing import NamedTuple

from psdesc._core.catalog.optimizers import (
    FIRST_STEP_ONLY,
    SCHEDULERS,
    WITHOUT_BASE_RATE,
    Optimizer,
    default_constants,
)
from psdesc._core.catalog.update_rules import ADAM_DEFAULTS
from psdesc._core.findings import Location
from psdesc._core.rules import WRONG_VALUE
from psdesc._core.schema.printer import float32, shortest_float32
from psdesc._core.settings import Values
from psdesc._generate.plan import rules
from psdesc._generate.plan.plan import PlanRequest
from psdesc._model.model import Program

OPTIMIZER = "hyper_parameters.optimizer"
SCHEDULER = f"{OPTIMIZER}.lr_scheduler"


class OptimizerChoice(NamedTuple):
    """An optimizer, with its numbers as float32 holds them, and the line of each."""

    optimizer: Optimizer
    lines: dict[str, Location]
    """By `class`, `learning_rate`, `beta1`, `beta2` and `epsilon`."""

    @property
    def changed_moments(self) -> list[str]:
        """Which of Adam's constants are not the usual ones."""
        if self.optimizer.kind != "adam":
            return []
        return [
            name for name, usual in ADAM_DEFAULTS.items() if getattr(self.optimizer, name) != float32(usual)
        ]


def choose_optimizer(request: PlanRequest, program: Program, *, on_servers: bool) -> OptimizerChoice:
    """Raises `InputError` where neither source gives a learning rate."""
    values = request.strategy.values
    lines = {key: values.where(f"{OPTIMIZER}.{key}") for key in ("class", "learning_rate", *ADAM_DEFAULTS)}
    stated = {key: values.value(f"{OPTIMIZER}.{key}") for key in lines}
    stated["class"] = stated["class"] and stated["class"].lower()
    scheduler = values.value(f"{SCHEDULER}.class")
    if SCHEDULER in values.sections:
        stated["learning_rate"] = _first_rate(
            request, stated["learning_rate"], needed=program.optimizer is None
        )
        lines["learning_rate"] = values.where(f"{SCHEDULER}.class")
    stated |= {key: float32(value) for key, value in stated.items() if isinstance(value, float)}

    found = dict(stated)
    if program.optimizer_ops:
        op = next(iter(program.optimizer_ops.values()))
        in_ops = {
            "class": op.type,
            **{k: op.attrs[k] for k in ADAM_DEFAULTS if type(op.attrs.get(k)) is float},
        }
        if program.optimizer:
            in_ops["learning_rate"] = program.optimizer.learning_rate
        _compare(request, stated, in_ops, lines)
        for key in (key for key, value in in_ops.items() if stated[key] != value):
            lines[key] = program.source(op)._replace(field=lines[key].field)
        found |= in_ops
    if found["learning_rate"] is None and SCHEDULER not in values.sections:
        message = f"`{OPTIMIZER}.learning_rate` is missing, and the program does not show it."
        request.refuse(WRONG_VALUE, lines["learning_rate"], message, "Add `learning_rate: 0.001`.")
    if found["class"] is None:
        found["class"] = "adam"
        message = f"`{OPTIMIZER}.class` is missing, and no optimizer ops show it, so Adam is assumed."
        request.say(rules.OPTIMIZER_ASSUMED, lines["class"], message, "Add `class: Adam`, or what you use.")
    for key in ADAM_DEFAULTS if found["class"] in ("adam", "adamw") else ():
        if found[key] is not None and (found[key] < 0 or (key != "epsilon" and found[key] >= 1)):
            wanted = "0 or more" if key == "epsilon" else "at least 0 and below 1"
            message = f"Paddle refuses `{key}` {shortest_float32(found[key])}: it must be {wanted}."
            request.refuse(WRONG_VALUE, lines[key], message, f"The usual value is {ADAM_DEFAULTS[key]}.")
    if found["learning_rate"] is None:
        request.stop_if_refused()

    rate = found["learning_rate"]
    if (
        rate
        and not scheduler
        and not program.optimizer
        and f"{OPTIMIZER}.learning_rate" in values.without_point
    ):
        message = (
            f"Paddle's optimizers refuse the learning rate {rate:.0f}, since YAML reads it as an integer."
        )
        request.say(WRONG_VALUE, lines["learning_rate"], message, f"Write {rate:.1f}.")
    if scheduler and not on_servers and rate:
        message = (
            f"Under `train_from_dataset`, geo trainers keep {scheduler}'s first learning rate, "
            f"{shortest_float32(rate)}. Only `Executor.run` follows the schedule."
        )
        fix = "Remove `lr_scheduler` and give the rate to train at."
        request.say(rules.SCHEDULER_FROZEN, lines["learning_rate"], message, fix)
    elif scheduler and on_servers:
        effect = "nothing learns" if rate == 0 else "it never changes"
        request.say(
            rules.SCHEDULER_FROZEN,
            lines["learning_rate"],
            f"Servers get {scheduler}'s first learning rate, {shortest_float32(rate)}, as a "
            f"constant: {effect}.",
            "Remove `lr_scheduler` and give the rate to train at.",
            severity="error" if rate == 0 else None,
        )
    defaults = default_constants(found["class"])
    moments = {key: float32(usual) if found[key] is None else found[key] for key, usual in defaults.items()}
    return OptimizerChoice(Optimizer(kind=found["class"], learning_rate=rate, **moments), lines)


def _compare(
    request: PlanRequest, stated: dict[str, object], in_ops: dict[str, object], lines: dict[str, Location]
) -> None:
    def shown(value: object) -> object:
        return shortest_float32(value) if isinstance(value, float) else value

    for key, value in in_ops.items():
        if stated[key] is not None and stated[key] != value:
            request.say(
                rules.OPTIMIZER_DISAGREES,
                lines[key],
                f"The strategy's `{key}` is {shown(stated[key])}, but the program's optimizer ops have "
                f"{shown(value)}, and they win.",
                "Make the two agree, or give the program as it is before `minimize`.",
            )


def _first_rate(request: PlanRequest, base: float | None, *, needed: bool) -> float | None:
    values = request.strategy.values
    name = values.value(f"{SCHEDULER}.class")
    try:
        return _scheduled(values, name, base)
    except (ValueError, ArithmeticError, IndexError, TypeError) as error:
        cause = str(error) if type(error) is ValueError else "its arguments give no number"
        if needed:
            fix = "Or give the program as it is after `minimize`, which holds the rate."
            message = f"The scheduler's first rate cannot be worked out: {cause}."
            request.refuse(WRONG_VALUE, values.where(f"{SCHEDULER}.class"), message, fix)
        return None


def _scheduled(values: Values, name: str | None, base: float | None) -> float:
    from inspect import Parameter, signature

    step = values.value(f"{SCHEDULER}.last_epoch", -1) + 1
    formula = SCHEDULERS.get(name or "") or (None if step else FIRST_STEP_ONLY.get(name or ""))
    if formula is None:
        raise ValueError("it depends on code or on earlier steps" if name else "`class` is missing")
    if base is None and name != "NoamDecay" and name not in WITHOUT_BASE_RATE:
        raise ValueError("`learning_rate` is missing")
    arguments = {}
    for parameter in list(signature(formula).parameters.values())[2:]:
        arguments[parameter.name] = values.value(f"{SCHEDULER}.{parameter.name}", parameter.default)
        if arguments[parameter.name] is Parameter.empty:
            raise ValueError(f"{name} needs `{parameter.name}`")
    return float(formula(step, 1.0 if base is None else base, **arguments))
