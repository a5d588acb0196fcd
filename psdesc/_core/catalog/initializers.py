"""The packed strings of `common.initializers` and `common.attr`."""

from collections.abc import Mapping
from typing import NamedTuple

CONSTANT = "fill_constant"
INITIALIZER_ARGUMENTS = {
    CONSTANT: ("value",),
    "uniform_random": ("seed", "min", "max"),
    "gaussian_random": ("seed", "mean", "std"),
    "truncated_gaussian_random": ("seed", "mean", "std"),
}
"""The startup ops that servers know, and the attributes that are packed after each name."""


class Initializer(NamedTuple):
    op: str
    arguments: tuple[str, ...]

    @classmethod
    def unpack(cls, text: str) -> "Initializer":
        op, *arguments = text.split("&")
        return cls(op, tuple(arguments))

    def pack(self) -> str:
        return "&".join((self.op, *self.arguments))

    @property
    def values(self) -> dict[str, float] | None:
        """The arguments by name; None for an unknown op, or a missing or malformed argument."""
        names = INITIALIZER_ARGUMENTS.get(self.op)
        if names is None or len(self.arguments) < len(names):
            return None
        try:
            return {name: float(text) for name, text in zip(names, self.arguments, strict=False)}
        except ValueError:
            return None

    @property
    def constant(self) -> float | None:
        return (self.values or {}).get("value")


def pack_attr(values: Mapping[str, float]) -> str:
    return "#".join(f"{name}&{value}" for name, value in values.items())


def unpack_attr(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (item.partition("&") for item in text.split("#") if item)}


LAYER_DEFAULTS = {
    ("batch_norm", "Scale"): 1.0,
    ("batch_norm", "Variance"): 1.0,
    ("layer_norm", "Scale"): 1.0,
    ("group_norm", "Scale"): 1.0,
    ("spectral_norm", "U"): 1.0,
    ("spectral_norm", "V"): 1.0,
    ("data_norm", "BatchSize"): 1e4,
    ("data_norm", "BatchSquareSum"): 1e4,
    ("data_norm", "scale_w"): 1.0,
    ("prelu", "Alpha"): 0.25,
}
"""By op and input, the vectors that Paddle's layers do not start at zero."""
