"""Whether a launch trained, and whether that reached its parameters."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted
from psdesc._model.reader_failures import RUN_IT_ALONE
from psdesc._run.learning import SCALE_THE_INPUTS, LossHistory, learning_fault
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.capture import Capture
from psdesc._run.rehearsal.launch import Event, Launch

_MEASURED_BATCHES = 8
"""The losses of so many batches, at each end of the run, stand for its start and its end."""


def losses_of(launch: Launch) -> list[float]:
    """Of the first trainer that had any batch."""
    curves = ([x for e in launch.all("pass", role) for x in e.get("losses", ())] for role in launch.trainers)
    return next(filter(None, curves), [])


def has_trained(launch: Launch) -> bool:
    unwatched = any("losses" not in event and event["files"] for event in launch.all("pass"))
    return bool(losses_of(launch) or launch.first("step") or unwatched)


def learning_findings(launch: Launch, captured: Capture) -> Iterator[Finding]:
    """Of a launch that did not fail."""
    passes, steps, losses = launch.all("pass"), launch.all("step"), losses_of(launch)
    if not has_trained(launch):
        yield _untrained(launch, captured)
        return
    at = launch.place((passes or steps)[0]["at"])
    movements = [entry for event in (*passes, *steps) for entry in event.get("movements", ())]
    if not steps and not any(event["pushes"] for event in passes):
        yield rules.FROZEN.finding(
            "The program that is trained pushes nothing to the servers, so no parameter there moves.",
            at,
            fix="Train the program that `minimize` rewrote, not a copy from before it or one for testing.",
        )
    elif not all(map(math.isfinite, losses)) or not all(entry["finite"] for entry in movements):
        what = "A parameter" if all(map(math.isfinite, losses)) else "The loss"
        fix = "Lower the learning rate, scale the dense inputs, and look for a log or a division at 0."
        yield rules.DIVERGES.finding(f"{what} became NaN or infinite in training.", at, fix=fix)
    elif frozen := _frozen(movements):
        yield from (_did_not_move(table, at, stepwise=not passes, mode=captured.job.mode) for table in frozen)
    elif passes:
        yield from _of_the_losses(launch, at)


def _of_the_losses(launch: Launch, at: Location) -> Iterator[Finding]:
    histories = _histories(launch)
    if faults := [fault for history in histories if (fault := learning_fault(history))]:
        fault = next((each for each in faults if each.kind != "doubt"), faults[0])
        fix = f"{SCALE_THE_INPUTS} If they are, lower the learning rate."
        yield rules.DIVERGES.finding(
            fault.message, at, fix=fix, severity="warning" if fault.kind == "doubt" else None
        )
    elif not histories or not all(each.fell and each.steps >= _MEASURED_BATCHES for each in histories):
        message = f"{counted(len(losses_of(launch)), 'batch')} of the sample did not show the loss falling."
        yield rules.LITTLE_DATA.finding(message, at)


def _histories(launch: Launch) -> list[LossHistory]:
    """One for each program, of the first trainer that had a batch of it."""
    passes: dict[tuple[str, ...], list[Event]] = {}
    for role in launch.trainers:
        own: dict[tuple[str, ...], list[Event]] = {}
        for event in launch.all("pass", role):
            if event.get("losses"):
                own.setdefault(tuple(event["loss_names"]), []).append(event)
        passes = own | passes
    return [_history(events) for events in passes.values()]


def _history(passes: list[Event]) -> LossHistory:
    losses = [loss for event in passes for loss in event["losses"]]
    count = max(1, min(_MEASURED_BATCHES, len(losses) // 2))
    return LossHistory(
        losses=[fmean(losses[:count]), fmean(losses[-count:])],
        steps=len(losses),
        guess=passes[0]["guess"],
        same_batches=False,
    )


def _frozen(movements: list[dict[str, Any]]) -> list[str]:
    moved = {entry["table"] for entry in movements if entry["moved"]}
    return sorted({entry["table"] for entry in movements if entry["due"]} - moved)


def _did_not_move(table: str, at: Location, *, stepwise: bool, mode: str) -> Finding:
    if stepwise and mode != "geo":
        message = f"Under `Executor.run` the trainer's copy of dense table {table} never changes."
        return rules.FROZEN.finding(message, at, fix="Use `train_from_dataset`, or geo mode.", table=table)
    name = f"dense table {table}" if table.isdecimal() else f"`{table}`"
    fix = "Check its learning rate and its update rule: `psdesc explain` on the `--out` folder shows them."
    return rules.FROZEN.finding(f"No value of {name} moved in training.", at, fix=fix, table=table)


def _untrained(launch: Launch, captured: Capture) -> Finding:
    if passes := launch.all("pass"):
        message = "No examples were trained on: the files are empty, or the reader prints nothing for them."
        return rules.NO_DATA.finding(message, launch.place(passes[0]["files_at"]), fix=RUN_IT_ALONE)
    started = launch.first("call", name="init_worker")
    return rules.NO_DATA.finding(
        "No examples were trained on: the script never calls `train_from_dataset`, nor runs the program.",
        launch.place(started["at"] if started else captured.at),
        fix="Check the number of epochs, and the branch that picks the kind of reader.",
        severity="warning" if launch.first("load") and launch.first("save") else None,  # as to shrink a model
    )
