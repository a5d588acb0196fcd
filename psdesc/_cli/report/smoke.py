"""A smoke verdict in words, and its loss curve."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from psdesc._core.wording import counted

BLOCKS = " ▁▂▃▄▅▆▇█"
_LEVELS = len(BLOCKS) - 1


def describe_run(smoke: Mapping[str, Any]) -> str:
    """As in "torch engine on cpu, async, 2 servers, 1 trainer"."""
    parts = [" on ".join(filter(None, [f"{smoke.get('engine')} engine", smoke.get("device")]))]
    parts += [str(smoke["mode"])] if smoke.get("mode") else []
    parts += [counted(smoke[f"{role}s"], role) for role in ("server", "trainer") if smoke.get(f"{role}s")]
    parts += ["server behaviour inferred"] if smoke.get("inferred") else []
    parts += ["stand-in network"] if smoke.get("stand_in") else []
    return ", ".join(parts)


class Curve(NamedTuple):
    losses: list[float | None]
    """None where the loss was not finite."""
    low: float
    high: float

    @property
    def caption(self) -> str:
        first, last = ("not finite" if x is None else f"{x:.4g}" for x in (self.losses[0], self.losses[-1]))
        gaps = self.losses.count(None)
        note = f", {gaps:,} of them not finite" if gaps else ""
        return f"loss {first} -> {last} over {counted(len(self.losses), 'step')}{note}"

    def heights(self, most: int) -> list[float | None]:
        """From 0 to 1, with neighbouring steps averaged so that there are at most `most`."""
        steps, count = len(self.losses), min(most, len(self.losses))
        # Halved, so that the span of a diverging run does not overflow.
        span = self.high / 2 - self.low / 2
        shares = [
            None if loss is None else (loss / 2 - self.low / 2) / span if span else 0.5
            for loss in self.losses
        ]
        return [_mean(shares[i * steps // count : (i + 1) * steps // count]) for i in range(count)]

    def blocks(self, width: int, rows: int) -> list[str]:
        """A bar chart, top row first. An `x` marks a loss that was not finite."""
        levels = [h if h is None else 1 + round(h * (rows * _LEVELS - 1)) for h in self.heights(width)]
        return ["".join(_block(level, row) for level in levels) for row in reversed(range(rows))]

    def svg_path(self, width: int, height: int) -> str:
        """The line breaks where the loss was not finite."""
        heights, commands = self.heights(width), []
        for index, share in enumerate(heights):
            if share is not None:
                point = f"{index * width / max(1, len(heights) - 1):.1f} {(1 - share) * height:.1f}"
                joined = index > 0 and heights[index - 1] is not None
                commands.append(f"L{point}" if joined else f"M{point}h0")
        return "".join(commands)


def curve_of(smoke: Mapping[str, Any]) -> Curve | None:
    losses = [x if x is not None and math.isfinite(x) else None for x in smoke.get("losses") or ()]
    finite = [loss for loss in losses if loss is not None]
    return Curve(losses, min(finite, default=0), max(finite, default=0)) if losses else None


def _block(level: int | None, row: int) -> str:
    if level is None:
        return "x" if row == 0 else " "
    return BLOCKS[max(0, min(_LEVELS, level - row * _LEVELS))]


def _mean(values: Sequence[float | None]) -> float | None:
    finite = [value for value in values if value is not None]
    return sum(finite) / len(finite) if len(finite) == len(values) else None
