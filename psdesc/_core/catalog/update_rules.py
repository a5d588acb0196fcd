"""The update rules of sparse and dense tables, and the state that each keeps."""

from typing import Literal, NamedTuple

from psdesc._core.catalog.tables import Dialect

NUMBER_FORMAT = "%.6g"
"""Of a number in a checkpoint."""
ADAM_DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
"""Also built into the servers' dense `adam`, which ignores `common.attr`."""
SUMMARY_DECAY = 0.999999
"""Built into the one-PS `summary` rule, which ignores its initializer."""


class SparseRuleKind(NamedTuple):
    formula: str
    block: Literal["naive", "adagrad", "adam"]
    """The field of the rule's message that holds its values."""
    state_per_weight: tuple[str, ...] = ()
    shared_state: tuple[str, ...] = ()
    """One float each, stored after the per-weight state."""

    def state(self, weights: int) -> list[tuple[str, int]]:
        """Names and widths of the state kept for `weights` weights, in stored order."""
        return [(name, weights) for name in self.state_per_weight] + [(name, 1) for name in self.shared_state]


_POWERS = ("beta1_pow", "beta2_pow")
NAIVE = SparseRuleKind("naive", "naive")
ADAGRAD = SparseRuleKind("adagrad", "adagrad", (), ("g2sum",))
ADAGRAD_V2 = SparseRuleKind("adagrad_v2", "adagrad", (), ("g2sum",))
STD_ADAGRAD = SparseRuleKind("std_adagrad", "adagrad", ("g2sum",))
ADAM = SparseRuleKind("adam", "adam", ("moment1", "moment2"), _POWERS)
SHARED_ADAM = SparseRuleKind("shared_adam", "adam", (), ("moment1", "moment2", *_POWERS))

SPARSE_RULES: dict[Dialect, dict[str, SparseRuleKind]] = {
    "one_ps": {
        "SparseNaiveSGDRule": NAIVE,
        "SparseAdaGradSGDRule": ADAGRAD,
        "SparseAdaGradV2SGDRule": ADAGRAD_V2,
        "StdAdaGradSGDRule": STD_ADAGRAD,
        "SparseAdamSGDRule": ADAM,
        "SparseSharedAdamSGDRule": SHARED_ADAM,
    },
    "pslib": {"naive": NAIVE, "adagrad": ADAGRAD, "std_adagrad": STD_ADAGRAD, "adam": ADAM},
}


def sparse_rule_name(dialect: Dialect, kind: SparseRuleKind) -> str:
    return next(name for name, entry in SPARSE_RULES[dialect].items() if entry == kind)


class DenseRuleKind(NamedTuple):
    formula: str
    vectors: tuple[str, ...] = ("Param",)
    """The one-PS `common.params` that have one value per weight."""
    scalars: tuple[str, ...] = ()
    saved_columns: tuple[str, ...] = ("Param",)
    """The columns of one line of a checkpoint. One that is no vector is written as 0."""
    sums_statistics: bool = False
    """It adds up what `data_norm` sends. A one-PS server has its scalars built in."""
    unsaved: tuple[str, ...] = ()
    """The scalars that training changes, and that a checkpoint omits."""
    number_format: str = NUMBER_FORMAT

    @property
    def params(self) -> tuple[str, ...]:
        return self.vectors + self.scalars


_ADAM_VECTORS = ("Param", "Moment1", "Moment2")
_SGD = DenseRuleKind("sgd", scalars=("LearningRate",))
_SUMMARY = DenseRuleKind("summary", scalars=("SummaryDecayRate",), sums_statistics=True, number_format="%f")
_BETA_POWERS = ("Beta1Pow", "Beta2Pow")
_ADAM = DenseRuleKind(
    "adam", _ADAM_VECTORS, (*_BETA_POWERS, "LearningRate"), _ADAM_VECTORS, unsaved=_BETA_POWERS
)
_ADAM_D2SUM = DenseRuleKind(
    "adam_d2sum",
    ("Param", "D2Sum", "G2Sum", "Moment"),
    ("MomentDecayRate", "AdaDecayRate", "AdaEpsilon", "LearningRate"),
    ("Param", "Average", "D2Sum", "G2Sum", "Moment"),
)
DENSE_RULES: dict[Dialect, dict[str, DenseRuleKind]] = {
    "one_ps": {
        "sgd": _SGD,
        "adam": _ADAM,
        "adam_d2sum": _ADAM_D2SUM,
        "sum": DenseRuleKind("sum"),
        "summary": _SUMMARY,
    },
    "pslib": {
        "adam": _ADAM_D2SUM,
        "naive": _SGD,
        "summary": _SUMMARY,
        "moving_average": DenseRuleKind("moving_average", scalars=("Momentum",), sums_statistics=True),
    },
}

PSLIB_DENSE_FIELDS = {
    "LearningRate": "learning_rate",
    "MomentDecayRate": "mom_decay_rate",
    "AdaDecayRate": "ada_decay_rate",
    "AdaEpsilon": "ada_epsilon",
    "SummaryDecayRate": "summary_decay_rate",
    "Momentum": "momentum",
}
"""Where PSLib keeps each scalar, inside the block that is named after the rule."""
