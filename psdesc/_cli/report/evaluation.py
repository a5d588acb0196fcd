"""The figures of `evaluate`, as tables and curves that any format can show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from psdesc._cli.report import checkpoints
from psdesc._cli.report.checkpoints import Exhibit
from psdesc._cli.report.outcome import Outcome

_FIGURES = {"auc": "AUC", "mean_prediction": "Mean prediction", "click_rate": "Click rate"}


class Chart(NamedTuple):
    """Curves over a square, whose diagonal is a guess on the ROC chart and the truth on the other."""

    title: str
    across: str
    up: str
    curves: Sequence[tuple[str, Sequence[Sequence[float]]]]
    """Each with its checkpoint."""

    @property
    def most(self) -> float:
        return max(max(point) for _, points in self.curves for point in points) or 1

    def path(self, points: Sequence[Sequence[float]], side: int) -> str:
        scale = side / self.most
        return "M" + "L".join(f"{max(x, 0) * scale:.1f} {side - y * scale:.1f}" for x, y in points) + "h0"


def exhibits_of(outcome: Outcome) -> list[Exhibit]:
    """Of any command."""
    if (details := outcome.report.details.get("evaluation")) is None:
        return checkpoints.exhibits_of(outcome)
    exhibits = [exhibit for each in _sides(details) for exhibit in _of_checkpoint(each)]
    return [*exhibits, _difference(details)] if "against" in details else exhibits


def charts_of(outcome: Outcome) -> Iterator[Chart]:
    details = outcome.report.details.get("evaluation")
    by_label: dict[str, list[tuple[str, Mapping[str, Any]]]] = {}
    for side in _sides(details) if details else ():
        for each in (each for loss in side["losses"] for each in loss["predictions"] if each.get("roc")):
            by_label.setdefault(each["label"], []).append((side["checkpoint"], each))
    for label, sides in by_label.items():
        calibration, roc = ([(name, each[key]) for name, each in sides] for key in ("calibration", "roc"))
        yield Chart(f"Calibration of {label}", "mean prediction", "click rate", calibration)
        yield Chart(f"ROC curve of {label}", "false positive rate", "true positive rate", roc)


def _sides(details: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [details, details["against"]] if "against" in details else [details]


def _shown(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def _of_checkpoint(details: Mapping[str, Any]) -> Iterator[Exhibit]:
    rows = [
        [loss["name"], _shown(loss["loss"]), each.get("label", "-"), *(_shown(each.get(n)) for n in _FIGURES)]
        for loss in details["losses"]
        for each in loss["predictions"] or [{}]
    ]
    yield Exhibit(
        f"Predictions of {details['checkpoint']}", ["Loss", "Mean", "Label", *_FIGURES.values()], rows
    )
    rows = [
        [
            table["name"],
            f"{table['lookups']:,}",
            _shown(table["missed"], ".2%"),
            f"{table['rows']:,}",
            _shown(table["without_embedx"], ".2%"),
        ]
        for table in details["tables"]
    ]
    if rows:
        header = ["Table", "Lookups", "Found no row", "Rows found", "Without embedx"]
        yield Exhibit(f"Sparse tables of {details['checkpoint']}", header, rows)


def _difference(details: Mapping[str, Any]) -> Exhibit:
    found = details["difference"]
    rows = [["Loss", each["name"], _shown(each["loss"], "+.5f")] for each in found["losses"]]
    for each in found["predictions"]:
        rows += [
            [title, each["label"], _shown(each[n], "+.5f")] for n, title in _FIGURES.items() if n in each
        ]
    for each in found["tables"]:
        rows.append(["Found no row", each["name"], _shown(each["missed"], "+.2%")])
        rows.append(["Without embedx", each["name"], _shown(each["without_embedx"], "+.2%")])
    rows.append(["One prediction", "at most", _shown(found["largest_prediction"], ".5f")])
    title = f"{details['checkpoint']} less {details['against']['checkpoint']}"
    return Exhibit(title, ["Figure", "Of", "Difference"], rows)
