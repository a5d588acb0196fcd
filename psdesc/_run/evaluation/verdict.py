"""An evaluation from the opened checkpoints to its report."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from psdesc._checkpoint.damage import once_copied
from psdesc._checkpoint.reader import first_rows
from psdesc._checkpoint.save_kinds import save_kind
from psdesc._checkpoint.storage import StoredPath
from psdesc._checkpoint.workers import workers
from psdesc._core.arguments import OnProgress
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.wording import counted, listed
from psdesc._job.inputs import DataOptions
from psdesc._job.job import Job
from psdesc._run.data.batches import needed_feeds
from psdesc._run.data.whole_data import WholeData, data_slots, whole_data
from psdesc._run.evaluation import rules
from psdesc._run.evaluation.figures import Differences, Figures, run_over
from psdesc._run.evaluation.model import SavedModel
from psdesc._run.evaluation.output import predictions_file
from psdesc._run.evaluation.weights import SavedWeights
from psdesc._run.torch_engine.devices import choose_device, describe

_NO_PREDICTIONS = (
    "psdesc finds no variable that a loss compares with a label and that has a row for each example."
)


def evaluation_of(
    weights: Sequence[SavedWeights],
    options: DataOptions,
    *,
    out: StoredPath | None,
    max_auc_drop: float | None,
    batch_size: int | None,
    device: str,
    scheduler: str | None,
    on_progress: OnProgress | None,
) -> Report:
    """`weights` are those of the checkpoint, and then those to compare with."""
    job, chosen = weights[0].job, choose_device(device, 0)
    for other in weights[1:]:
        _require_same_slots(job, other.job)
    models = [SavedModel(each, chosen) for each in weights]
    if lacking := [finding for model in models for finding in _lacking(model)]:
        raise InputError(*lacking)
    figures = [Figures(model) for model in models]
    differences = Differences(models[0], models[1], {}) if weights[1:] else None
    with contextlib.ExitStack() as stack:
        write = out and stack.enter_context(predictions_file(out))
        with workers(scheduler, on_progress) as pool:
            data = stack.enter_context(whole_data(options, job, on_progress))
            for model in models:
                model.load(data, pool, size=batch_size)
        names: dict[int, str] | None = None
        for examples, outputs in run_over(data, figures, on_progress):
            if differences:
                differences.add(*outputs)
            if write:
                names = names or figures[0].names
                if not names or names != figures[0].names:
                    raise cannot_run(
                        f"There is nothing to write: {_NO_PREDICTIONS}", fix="Leave out `--out`."
                    )
                pairs = {name: outputs[0].predictions[place] for place, name in names.items()}
                write(examples.ids, {name: pair[0] for name, pair in pairs.items() if pair})
    details = {**figures[0].details(), "device": describe(chosen)}
    findings = [replace(each, severity="warning") for each in data.findings]
    findings += [finding for each in figures for finding in _findings(each, data)]
    summary = f"{_in_words(details)} on {counted(data.count, 'example')}."
    if differences:
        details["against"] = figures[1].details()
        details["difference"] = _difference(details, figures, differences)
        summary += f" {details['against']['checkpoint']}: {_in_words(details['against'])}."
        if max_auc_drop is not None:
            findings += _auc_drops(details, max_auc_drop)
    if out:
        summary += f" Wrote {out.shown}."
    return Report(
        findings=tuple(dict.fromkeys(findings)), details={"evaluation": details, "summary": summary}
    )


def _require_same_slots(job: Job, other: Job) -> None:
    """The data has the slots of `job`. The `other` takes those that it reads by their names."""
    slots = {var.name: var for var in data_slots(job)}
    for program in other.programs:
        for var in needed_feeds(program):
            own = slots.get(var.name)
            if own is None or (own.shape[1:], own.dtype) != (var.shape[1:], var.dtype):
                raise cannot_run(
                    f"The job of `--against` reads the slot `{var.name}`, which the data "
                    f"{'holds in another shape' if own else 'does not hold'}.",
                    Location(program.file),
                    fix="The data is in the first job's slots. Swap the checkpoints, if it is in these.",
                )


def _lacking(model: SavedModel) -> Iterator[Finding]:
    saved, unsaved = model.weights.saved, model.unsaved
    geo = [name for name in unsaved if model.weights.is_geo(name)]
    statistics = [name for name in unsaved if name in model.statistics]
    fix = None if saved.is_inference_model else "Save with `save_inference_model`, which writes it."
    for names, what in (
        (geo, "the geo table"),
        (statistics, "the running statistics"),
        ([name for name in unsaved if name not in (*geo, *statistics)], "the values of"),
    ):
        if names:
            message = f"The checkpoint lacks {what} {listed(names)}, which the model needs."
            yield rules.EVALUATION_INCOMPLETE.finding(message, saved.folder.at(), fix=fix, table=names[0])


def _findings(figures: Figures, data: WholeData) -> Iterator[Finding]:
    model, saved = figures.model, figures.model.weights.saved
    saved.check_ids(model.job.tables)
    save_kind(saved, {rows.table.id: rows.table for rows in model.tables.values()})
    yield from once_copied(saved.findings)
    for name in figures.unhit_tables():
        rows = model.tables[name]
        sample = next(first_rows(rows.shards), None)
        message = f"No id of the data has a row in `{name}`, "
        message += f"whose keys are such as {sample[1].keys[0]}." if sample else "which is empty."
        fix = "Use the reader of the training job, and check the order of the slots." if sample else None
        at = saved.table_folder(rows.table.id).at()
        yield rules.EVALUATION_NO_ROWS.finding(message, at, fix=fix, table=name)
    if figures.first_not_finite is not None:
        message = f"{saved.folder.shown} gives NaN or infinity for this example, or for its batch."
        fix = "Look for such values with `psdesc inspect`, and at the example's dense features."
        yield rules.EVALUATION_NOT_FINITE.finding(message, data.at(figures.first_not_finite), fix=fix)


def _in_words(details: Mapping[str, Any]) -> str:
    auc = "" if details["auc"] is None else f", AUC {details['auc']:.4f}"
    return f"Loss {details['loss']:.4f}{auc}"


def _minus(ours: Mapping[str, Any], theirs: Mapping[str, Any], *keys: str) -> dict[str, float | None]:
    return {key: None if None in (ours[key], theirs[key]) else ours[key] - theirs[key] for key in keys}


def _by_label(details: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    return {each["label"]: each for loss in details["losses"] for each in loss["predictions"]}


def _difference(ours: Mapping[str, Any], figures: Sequence[Figures], found: Differences) -> dict[str, Any]:
    """The first checkpoint's figures less the other's. Losses pair by their order, the rest by name."""
    theirs, (names, other_names) = ours["against"], (each.names for each in figures)
    largest = {
        names[one]: gap
        for (one, other), gap in found.largest.items()
        if one in names and names[one] == other_names.get(other)
    }
    predictions, tables = _by_label(theirs), {table["name"]: table for table in theirs["tables"]}
    return {
        **_minus(ours, theirs, "loss", "auc"),
        "largest_prediction": max(largest.values(), default=None),
        "losses": [
            {"name": own["name"], **_minus(own, other, "loss")}
            for own, other in zip(ours["losses"], theirs["losses"], strict=False)
        ],
        "predictions": [
            {"label": label, **_minus(own, predictions[label], "auc", "mean_prediction")}
            for label, own in _by_label(ours).items()
            if label in predictions
        ],
        "tables": [
            {"name": own["name"], **_minus(own, tables[own["name"]], "missed", "without_embedx")}
            for own in ours["tables"]
            if own["name"] in tables
        ],
    }


def _auc_drops(details: Mapping[str, Any], limit: float) -> Iterator[Finding]:
    """A gate that has nothing to compare does not pass."""
    compared = [each for each in details["difference"]["predictions"] if each["auc"] is not None]
    if not compared:
        message = "`--max-auc-drop` has nothing to compare: no label has an AUC under both checkpoints."
        yield from cannot_run(message, fix="An AUC needs labels of 0 and 1, and some of each.").findings
    for each in (each for each in compared if -each["auc"] > limit):
        auc = _by_label(details)[each["label"]]["auc"]
        message = (
            f"The AUC for `{each['label']}` is {auc:.5f}, and {auc - each['auc']:.5f} under "
            f"{details['against']['checkpoint']}: a drop of {-each['auc']:.5f}, where {limit:g} is allowed."
        )
        yield rules.AUC_DROP.finding(message, Location(details["checkpoint"]))
