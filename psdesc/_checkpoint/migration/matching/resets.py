"""What is given up: by the user's `--reset`, and by the refusals that ask for more of it."""

import re
import shlex
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np

from psdesc._checkpoint.migration.matching.old_model import Mask
from psdesc._checkpoint.migration.parameters import JobParameters
from psdesc._checkpoint.migration.rules import MIGRATION_LOSES
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding, Location, Rule
from psdesc._core.wording import listed, suggest

PREDICTIONS = "predictions"
"""What `--reset` calls the promise that the new job predicts what the old one did."""
_SLICE = re.compile(r"(?P<name>.+)\[(?P<columns>:, ?)?(?P<start>\d{0,18}):(?P<stop>\d{0,18})\]")


def require_name(option: str, name: str, names: Collection[str], what: str) -> None:
    if name not in names:
        raise cannot_run(f"`{option}` names `{name}`, which is not {what}.", fix=suggest(name, names))


def flags(option: str, values: Collection[str]) -> str:
    return f"`{' '.join(f'--{option} {shlex.quote(value)}' for value in values)}`"


def slices(name: str, chosen: Mask, *, axis: int) -> list[str]:
    """The `chosen` rows or columns of a parameter, as `--reset` takes them."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    return [f"{name}[{':,' if axis else ''}{start}:{stop}]" for start, stop in edges]


class Resets:
    """Whatever is refused then counts as reset, so that one run names all that would have to be."""

    def __init__(self, old: JobParameters, given: Sequence[str]) -> None:
        self._old = old
        self.names: set[str] = set()
        self.parts: dict[str, list[tuple[int, range]]] = {}
        """By parameter: an axis, and what is given up along it."""
        self.findings: list[Finding] = []
        self.refused: list[str] = []
        for pattern in given:
            self._add(pattern)
        lost = [name for name in (*old.by_name, *old.feeds) if name in self.names]
        lost += [text for text in given if _SLICE.fullmatch(text) and text not in self.names]
        if lost:
            message = f"What was learned for {listed(lost, most=12)} is given up, so predictions change."
            self.findings.append(MIGRATION_LOSES.finding(message, severity="warning"))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def _add(self, pattern: str) -> None:
        """A name, a slice of a parameter, a layer's name or a shell pattern."""
        names = [*self._old.by_name, *self._old.feeds]
        if pattern in (*names, PREDICTIONS):
            self.names.add(pattern)
        elif part := _SLICE.fullmatch(pattern):
            self._add_slice(part)
        elif found := [
            name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
        ]:
            self.names.update(found)
        else:
            require_name("--reset", pattern, [*names, PREDICTIONS], "a parameter or a slot of the old job")

    def _add_slice(self, part: re.Match[str]) -> None:
        old, name, axis = self._old, part["name"], 1 if part["columns"] else 0
        require_name("--reset", name, old.by_name, "a parameter of the old job")
        parameter = old.by_name[name]
        size = parameter.shape[axis] if axis < len(parameter.shape) else 0
        span = range(int(part["start"] or 0), int(part["stop"] or size))
        if name not in old.embeddings and not old.network:
            raise cannot_run(f"`--reset {part[0]}` needs the programs of a Paddle model.")
        if not 0 < len(span) < size or span.stop > size or (parameter.kind == "sparse" and not axis):
            what = "columns" if parameter.kind == "sparse" else "rows or columns"
            message = f"`--reset {part[0]}` does not name some of the {what} of `{name}`."
            raise cannot_run(
                message, fix=f"Its shape is {list(parameter.shape)}. For all, give only its name."
            )
        self.parts.setdefault(name, []).append((axis, span))

    def mask(self, name: str) -> Mask:
        """The weights that are given up of a dense parameter, or the columns of an embedding."""
        shape = self._old.by_name[name].shape
        is_embedding = name in self._old.embeddings
        mask = np.zeros((1, shape[-1]) if is_embedding else shape, bool)
        for axis, span in self.parts[name]:
            if axis or not is_embedding:
                np.moveaxis(mask, axis, 0)[span.start : span.stop] = True
        return mask.ravel()

    def refuse(
        self,
        names: Sequence[str],
        message: str,
        at: Location,
        otherwise: str = "",
        rule: Rule = MIGRATION_LOSES,
    ) -> None:
        """`otherwise` is a way out that loses nothing."""
        fix = f"{otherwise or 'Undo the change'}, or give up what was learned with {flags('reset', names)}."
        part = _SLICE.fullmatch(names[0])
        self.findings.append(rule.finding(message, at, fix=fix, table=part["name"] if part else names[0]))
        self.refused += names
        for name in names:
            self._add(name)
