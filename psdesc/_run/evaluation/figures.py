"""The figures of an evaluation, summed up batch by batch in bounded memory."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from psdesc._core.arguments import OnProgress
from psdesc._run.data.examples import Array, Examples
from psdesc._run.data.whole_data import WholeData
from psdesc._run.evaluation.model import BATCH_SIZE, Outputs, SavedModel
from psdesc._run.evaluation.rows import ABSENT, WITHOUT_EMBEDX
from psdesc._run.networks.predictions import Prediction

_MOST_VALUES = 2**20
"""The AUC is exact up to so many distinct predictions. Past that, their last bits are dropped."""
_MOST_COLUMNS = 16
"""Of one prediction. A wider one is a reconstruction or the like, and gets no AUC."""
_ROC_POINTS, _CALIBRATION_GROUPS = 100, 10


class ClickCounts:
    """For each distinct prediction, the examples that got it and their clicks."""

    def __init__(self) -> None:
        self._values: Array = np.zeros(0, np.float32)
        self._examples: Array = np.zeros(0)
        self._clicks: Array = np.zeros(0)
        self._waiting: list[tuple[Array, Array]] = []
        self._waiting_count = self._dropped_bits = 0
        self._sum = 0.0

    def add(self, predictions: Array, labels: Array) -> None:
        self._waiting.append((predictions, labels))
        self._waiting_count += len(labels)
        self._sum += float(predictions.sum(dtype=np.float64))
        if self._waiting_count >= _MOST_VALUES:
            self._merge()

    def _merge(self) -> None:
        values = np.concatenate([self._values, *(own for own, _ in self._waiting)])
        clicks = np.concatenate([self._clicks, *(own for _, own in self._waiting)])
        examples = np.concatenate([self._examples, np.ones(self._waiting_count)])
        self._waiting, self._waiting_count = [], 0
        while True:
            cut = (values.view(np.uint32) >> self._dropped_bits << self._dropped_bits).view(np.float32)
            self._values, groups = np.unique(cut, return_inverse=True)
            if len(self._values) <= _MOST_VALUES:
                break
            self._dropped_bits += 1
        self._examples, self._clicks = np.bincount(groups, examples), np.bincount(groups, clicks)

    def figures(self) -> dict[str, Any]:
        """The AUC is None where all labels are the same."""
        self._merge()
        examples, clicks = self._examples, self._clicks
        others, count = examples - clicks, examples.sum()
        # From the lowest prediction up, in groups of about equal size.
        before = (np.cumsum(examples) - examples) / count
        groups = np.unique((before * _CALIBRATION_GROUPS).astype(np.int64), return_inverse=True)[1]
        sizes, predicted, clicked = (
            np.bincount(groups, x) for x in (examples, examples * self._values, clicks)
        )
        found: dict[str, Any] = {
            "auc": None,
            "mean_prediction": self._sum / float(count),
            "click_rate": float(clicks.sum() / count),
            "calibration": np.c_[predicted / sizes, clicked / sizes].tolist(),
            "roc": [],
        }
        if clicks.any() and others.any():
            lower = np.cumsum(others) - others / 2
            found["auc"] = float((clicks * lower).sum() / clicks.sum() / others.sum())
            curve = np.c_[np.cumsum(others[::-1]) / others.sum(), np.cumsum(clicks[::-1]) / clicks.sum()]
            steps = np.searchsorted(curve.sum(1), np.linspace(0, 2, _ROC_POINTS)).clip(max=len(curve) - 1)
            found["roc"] = [[0.0, 0.0], *curve[np.unique(steps)].round(5).tolist()]
        return found


class Figures:
    """Of one model."""

    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self.examples = 0
        self.first_not_finite: int | None = None
        """The number of an example: the first with such a prediction, or the first of such a batch."""
        self._losses = np.zeros(len(model.losses))
        self._lookups = np.zeros((len(model.tables), 2))
        self.widths: dict[int, int] = {}
        """By place, the columns of each prediction that has had a row for every example."""
        self._counts: dict[tuple[int, int], ClickCounts] = {}

    def add(self, outputs: Outputs, numbers: Array) -> None:
        pairs = outputs.predictions
        if not self.examples:
            self.widths = {place: pair[0].shape[1] for place, pair in enumerate(pairs) if pair}
            narrow = {place: width for place, width in self.widths.items() if width <= _MOST_COLUMNS}
            self._counts = {
                (place, c): ClickCounts() for place, width in narrow.items() for c in range(width)
            }
        self.examples += len(numbers)
        self._losses += outputs.losses
        self._lookups += outputs.lookups
        finite = np.ones(len(numbers), bool)
        for place, width in list(self.widths.items()):
            if not (pair := pairs[place]) or pair[0].shape[1] != width:
                del self.widths[place]
                continue
            values, labels = pair
            finite &= np.isfinite(values).all(1)
            for column in range(width if width <= _MOST_COLUMNS else 0):
                is_binary = labels.shape == values.shape and np.isin(labels[:, column], (0, 1)).all()
                if not is_binary or not np.isfinite(values[:, column]).all():
                    self._counts.pop((place, column), None)
                elif counts := self._counts.get((place, column)):
                    counts.add(values[:, column], labels[:, column])
        if self.first_not_finite is None and not (finite.all() and np.isfinite(outputs.losses).all()):
            self.first_not_finite = int(numbers[finite.argmin()])

    @property
    def names(self) -> dict[int, str]:
        """By place, a name for each prediction: that of its label, with a number where two share one."""
        seen, names = Counter[str](), {}
        for place in self.widths:
            name = self.model.predictions[place].name
            seen[name] += 1
            names[place] = name if seen[name] == 1 else f"{name}#{seen[name]}"
        return names

    def _predictions_of(self, loss: int) -> Iterator[dict[str, Any]]:
        for place, name in self.names.items():
            if self.model.loss_of[place] != loss:
                continue
            width = self.widths[place]
            counted = [column for column in range(width) if (place, column) in self._counts]
            for column in counted:
                label = name if width == 1 else f"{name}[{column}]"
                yield {"label": label, **self._counts[place, column].figures()}
            if not counted:
                yield {"label": name, "auc": None, "mean_prediction": None, "click_rate": None}

    def unhit_tables(self) -> list[str]:
        counts = zip(self.model.tables, self._lookups.round().tolist(), strict=True)
        return [name for name, (lookups, missed) in counts if lookups and missed == lookups]

    def _tables(self) -> Iterator[dict[str, Any]]:
        counts = self._lookups.round().tolist()
        for (name, rows), (lookups, missed) in zip(self.model.tables.items(), counts, strict=True):
            found = int(np.count_nonzero(rows.states != ABSENT))
            short = int(np.count_nonzero(rows.states == WITHOUT_EMBEDX))
            yield {
                "name": name,
                "id": rows.table.id,
                "lookups": int(lookups),
                "missed": missed / lookups if lookups else None,
                "rows": found,
                "without_embedx": short / found if found else None,
            }

    def details(self) -> dict[str, Any]:
        losses: list[dict[str, Any]] = [
            {"name": name, "loss": total / self.examples, "predictions": list(self._predictions_of(place))}
            for place, (name, total) in enumerate(zip(self.model.losses, self._losses.tolist(), strict=True))
        ]
        return {
            "checkpoint": self.model.weights.saved.folder.shown,
            "examples": self.examples,
            "loss": losses[0]["loss"],
            "auc": next((each["auc"] for each in losses[0]["predictions"]), None),
            "losses": losses,
            "tables": list(self._tables()),
        }


class Differences:
    """The largest difference between predictions of two models that have the same label.

    `renames` gives the second model's name for feeds of the first. If `relative`, a difference between
    values above 1 is a share of the first.
    """

    def __init__(
        self, first: SavedModel, second: SavedModel, renames: Mapping[str, str], *, relative: bool = False
    ) -> None:
        def label(prediction: Prediction) -> frozenset[str]:
            return frozenset(renames.get(feed, feed) for feed in prediction.label_feeds)

        self._relative = relative
        known = set(map(label, first.predictions))
        labels = [each.label_feeds for each in second.predictions]
        # A label may have another name in each job, and is then one that the other lacks.
        unknown = [place for place, own in enumerate(labels) if own not in known]
        self.largest: dict[tuple[int, int], float] = {
            (one, other): 0.0
            for one, prediction in enumerate(first.predictions)
            for other in [place for place, own in enumerate(labels) if own == label(prediction)] or unknown
        }
        self.by_name = {pair for pair in self.largest if labels[pair[1]] in known}

    def add(self, first: Outputs, second: Outputs) -> None:
        for one, other in list(self.largest):
            ours, theirs = first.predictions[one], second.predictions[other]
            if ours is None or theirs is None:
                del self.largest[one, other]
                continue
            width = min(ours[0].shape[1], theirs[0].shape[1])
            a, b = ours[0][:, :width], theirs[0][:, :width]
            with np.errstate(invalid="ignore", over="ignore"):
                gaps = np.abs(a - b) / (np.maximum(np.abs(a), 1) if self._relative else 1)
            gaps[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
            gap = float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
            self.largest[one, other] = max(self.largest[one, other], gap)


def run_over(
    data: WholeData, figures: Sequence[Figures], on_progress: OnProgress | None
) -> Iterator[tuple[Examples, list[Outputs]]]:
    """The examples a stretch at a time, with each model's outputs, which are added to its figures."""
    common, done = math.lcm(*(each.model.batch_size for each in figures)), 0
    for examples in data.batches(common * max(1, BATCH_SIZE // common)):
        if on_progress:
            on_progress("predicting", done, data.count)
        outputs = [each.model.run(examples) for each in figures]
        for each, own in zip(figures, outputs, strict=True):
            each.add(own, examples.numbers)
        done += len(examples)
        yield examples, outputs
