"""What a launch trained on, and whether that reached its parameters."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from psdesc._check.validation.data import SAMPLED_LINES, check_data
from psdesc._core.errors import CannotRunError
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted
from psdesc._model.data_files import DataText
from psdesc._model.reader_failures import RUN_IT_ALONE, reader_failure
from psdesc._model.rules import READER_FAILS
from psdesc._run.learning import SCALE_THE_INPUTS, LossHistory, learning_fault
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.capture import Capture, data_feed_of, slots_of
from psdesc._run.rehearsal.launch import Event, Launch

_MKTEMP_SUFFIX = "?" * 6
_MEASURED_BATCHES = 8
"""The losses of so many batches, at each end of the run, stand for its start and its end."""


def data_findings(launch: Launch, captured: Capture | None) -> list[Finding]:
    """Of the files and the readers. Passes and trainers that repeat a fault do not repeat its finding."""
    found: dict[object, Finding] = {}
    for event in launch.all("files"):
        for name, fault in event["faults"][:1]:
            more = f" So it is with {len(event['faults']) - 1} more." if event["faults"][1:] else ""
            message = f"The dataset's file `{name}` {fault}, so Paddle gets no example from it.{more}"
            finding = rules.NO_DATA.finding(message, launch.place(event["at"]), fix="Check the file list.")
            # The other files of the list still train.
            harmless = fault == "is a folder" and len(event["faults"]) < event["count"]
            found.setdefault(finding.line, replace(finding, severity="warning") if harmless else finding)
    checked: set[tuple[str, bytes]] = set()
    for dataset in launch.all("dataset"):
        for output_file in sorted(launch.folder.glob(dataset["output_prefix"] + _MKTEMP_SUFFIX)):
            for finding in _of_reader_output(launch, captured, dataset, output_file, checked):
                found.setdefault((finding.rule, finding.field), finding)
    return list(found.values())


def _read(output_file: Path, suffix: str) -> bytes:
    file = output_file.with_name(output_file.name + suffix)
    return file.read_bytes() if file.exists() else b""


def _of_reader_output(
    launch: Launch,
    captured: Capture | None,
    dataset: Event,
    output_file: Path,
    checked: set[tuple[str, bytes]],
) -> Iterator[Finding]:
    source, output = os.fsdecode(_read(output_file, "")).strip(), _read(output_file, ".out")
    name = f"`{launch.place((source, None)).file}`" if source.startswith("/") else "a packed file"
    reader = launch.place((dataset["reader"], None) if dataset["reader"] else dataset["at"])
    if status := int(_read(output_file, ".status").strip() or 0):
        cause, at, fix = reader_failure(status, _read(output_file, ".err").decode(errors="replace"))
        message = f"The reader fails on {name}, which Paddle only logs: {cause}."
        yield READER_FAILS.finding(message, launch.place(at) if at else reader, fix=fix)
        return
    feed = data_feed_of(dataset)
    if (
        not captured
        or not captured.descriptors
        or feed.so_parser_name
        or (dataset["text"], output) in checked
    ):
        return
    checked.add((dataset["text"], output))
    model = captured.model._replace(slots=slots_of(feed))
    if not {var.name for program in model.programs for var in program.feeds}.issuperset(model.slots):
        return
    # A line that lacks its end may have been cut off as the run ended.
    whole = output if _read(output_file, ".status") else output[: output.rfind(b"\n") + 1]
    lines = [line.decode(errors="replace") for line in whole.splitlines()[:SAMPLED_LINES]]
    text = DataText(
        "", [(Location("", n), line) for n, line in enumerate(lines, 1)], len(dataset["prefixes"])
    )
    try:
        findings = check_data(text, model, captured.descriptors)
    except CannotRunError:  # a feed of a type that Paddle has refused already
        return
    for finding in findings:
        if finding.line:
            message = (
                f"Line {finding.line} of what the reader makes of {name} does not fit. {finding.message}"
            )
            yield replace(finding, message=message, file=reader.file, line=reader.line)
        elif launch.ending and launch.ending.how == "failed":  # else that dataset fed another program
            made = launch.place(dataset["at"])
            yield replace(finding, file=made.file, line=made.line)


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
    if not (passes := launch.all("pass")):
        started = launch.first("call", name="init_worker")
        only_infers = bool(launch.first("call", name="infer_from_dataset"))
        return rules.NO_DATA.finding(
            "No examples were trained on: the script never calls `train_from_dataset`, nor runs the program.",
            launch.place(started["at"] if started else captured.at),
            fix="Check the number of epochs, and the branch that picks the kind of reader.",
            severity="warning" if only_infers else None,
        )
    at = launch.place(passes[0]["files_at"])
    if not any(event["files"] for event in passes):
        fix = "Check the path or the pattern that lists the files, and call `set_filelist`."
        return rules.NO_DATA.finding("The dataset has no files, so nothing was trained on.", at, fix=fix)
    if unloaded := launch.first("call", unloaded=True):
        return rules.CALL_ORDER.finding(
            "No examples were trained on: this `InMemoryDataset` is not loaded.",
            launch.place(unloaded["at"]),
            fix="Call `load_into_memory()` before each pass that follows a `release_memory()` or the start.",
        )
    message = "No examples were trained on: the files are empty, or the reader prints nothing for them."
    return rules.NO_DATA.finding(message, at, fix=RUN_IT_ALONE)
