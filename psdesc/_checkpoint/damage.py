"""The kinds of damage to a checkpoint, and what Paddle 2.6.2 does with each. Every command goes by these."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from psdesc._checkpoint import rules
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location, Rule

_COPY_AGAIN = "Copy the checkpoint again, or use an earlier one."
_OTHER_JOB = "Use the descriptors of the job that saved it, and `psdesc migrate` to change them."


class Damage(NamedTuple):
    """A kind of damage. An `error` ends the reading of a table; after a `finding` it goes on."""

    rule: Rule
    paddle: str
    """What a load does with it."""
    fix: str = _COPY_AGAIN

    def finding(self, what: str, at: Location, fix: str | None = None) -> Finding:
        return self.rule.finding(f"{what} {self.paddle}", at, fix=fix or self.fix)

    def error(self, what: str, at: Location, fix: str | None = None) -> InputError:
        return InputError(self.finding(what, at, fix))


_REFUSED = "Paddle only logs that it refuses a sparse table, and trains on with it empty"

NO_TABLE = Damage(
    rules.CHECKPOINT_FILES,
    f"{_REFUSED}; without a dense table the server dies.",
    "Tables are matched by id: use a checkpoint of the same set of tables.",
)
OTHER_KIND = Damage(
    rules.CHECKPOINT_FILES,
    "Paddle matches tables by id alone, and misreads or refuses them.",
    "A table that is added, removed or renamed shifts the ids: convert the checkpoint with `psdesc migrate`.",
)
PART_COUNT = Damage(rules.CHECKPOINT_FILES, f"{_REFUSED}; dense values land in the wrong places.")
PART_TWICE = Damage(
    rules.CHECKPOINT_FILES, PART_COUNT.paddle, "Remove the one that is left from another save."
)
GEO_FILES = Damage(
    rules.CHECKPOINT_FILES,
    "A geo table ignores a load, so these rows are lost.",
    "Restore the embedding in trainer 0, which uploads it at start.",
)
NO_TENSOR = Damage(
    rules.CHECKPOINT_FILES,
    "`load_inference_model` cannot set the parameter.",
    "Use a checkpoint of the same dense parameters, or convert it with `psdesc migrate`.",
)
UNUSED_TABLE = Damage(
    rules.CHECKPOINT_UNUSED,
    "Paddle matches tables by id alone, so if one was removed, the later ones load their neighbours' rows.",
    _OTHER_JOB,
)

CUT_SHORT = Damage(
    rules.CHECKPOINT_DAMAGED, "Paddle loads what is there without a word, or aborts on half a dense line."
)
CORRUPT = Damage(rules.CHECKPOINT_DAMAGED, "Paddle loads whatever `zcat` makes of it, without a word.")
NOT_NUMBERS = Damage(
    rules.CHECKPOINT_DAMAGED, "Paddle loads other values without a word, or aborts in a dense part."
)
WRONG_SHARD = Damage(rules.CHECKPOINT_DAMAGED, "Paddle loads the row where no pull finds it.")
BAD_TENSOR = Damage(rules.CHECKPOINT_DAMAGED, NO_TENSOR.paddle)

ROW_WIDTH = Damage(
    rules.CHECKPOINT_ROWS,
    "Paddle does not check: it misreads a short row, and a long one overruns memory.",
    _OTHER_JOB,
)
OTHER_LAYOUT = Damage(rules.CHECKPOINT_ROWS, "Paddle reads columns by position alone.", _OTHER_JOB)
DENSE_COLUMNS = Damage(rules.CHECKPOINT_ROWS, "The server aborts as it loads.", _OTHER_JOB)
DENSE_LENGTH = Damage(
    rules.CHECKPOINT_ROWS, "Paddle does not count them, so the weights land in the wrong places.", _OTHER_JOB
)

STRAY_FILE = Damage(rules.CHECKPOINT_STRAY, PART_COUNT.paddle, "Keep only the `part-` files there.")
LINK = Damage(rules.CHECKPOINT_STRAY, PART_COUNT.paddle, "Copy the parts, or link the table's whole folder.")
PART_ORDER = Damage(
    rules.CHECKPOINT_STRAY,
    "Paddle hands out the parts in the order of their names, so rows land where no pull finds them.",
    "Give the parts the names that they were saved with.",
)
MISNAMED = Damage(
    rules.CHECKPOINT_STRAY,
    "Paddle unpacks a part by its suffix alone, and loses its rows without a word or aborts.",
    "End the name in `.gz` exactly if the part is packed.",
)
BLANK_LINE = Damage(
    rules.CHECKPOINT_STRAY,
    "Paddle stops reading a sparse part there, and aborts in a dense one.",
    "Remove the line.",
)

NOT_FINITE = Damage(
    rules.CHECKPOINT_NOT_FINITE, "Paddle loads it, and training spreads it.", "Use an earlier checkpoint."
)
KEY_TWICE = Damage(rules.CHECKPOINT_KEY_TWICE, "Paddle keeps the last row.", "Keep one row for each key.")


def once_copied(findings: Iterable[Finding]) -> list[Finding]:
    """`findings` for a command that writes the values anew: what it could read past is a warning."""
    readable = (rules.CHECKPOINT_STRAY.id, rules.CHECKPOINT_NOT_FINITE.id)
    return [replace(each, severity="warning") if each.rule in readable else each for each in findings]
