"""The mode that one-PS files were written for, where no manifest says.

Many fields depend on the mode, so each casts a vote. One edited field is then outvoted, and is reported as
the odd one out instead of all the others.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from psdesc._catalog.tables import LOCAL_SERVICE, Mode
from psdesc._catalog.workers import HOGWILD, MULTI_TRAINER
from psdesc._descriptors.document import Document
from psdesc._descriptors.tables import SERVICE, Table
from psdesc._schema.messages import Message

_PREFERRED_FIRST: tuple[Mode, ...] = ("async", "geo", "sync", "gpubox")

_Clue = tuple[Mode, bool]
"""A mode, and whether a field has the value that only this mode writes."""


def likely_mode(
    tables: Sequence[Table], document: Document | None, trainer: Message | None, *, heter_trainers: int
) -> Mode:
    """`document` is the file that holds `tables`."""
    clues = [*_table_clues(tables), *_service_clues(document), *_trainer_clues(trainer)]
    lead: Counter[Mode] = Counter()
    for mode, shown in clues:
        lead[mode] += 1 if shown else -1
    mode = max(_PREFERRED_FIRST, key=lambda mode: lead[mode])
    # The files of a heter job have no mark of their own.
    return "heter" if heter_trainers and (mode == "async" or lead[mode] <= 0) else mode


def _table_clues(tables: Sequence[Table]) -> Iterator[_Clue]:
    for table in tables:
        common = table.node.message.common
        yield from _twice(("sync", common.sync))
        if table.kind != "barrier":
            yield from _twice(("geo", common.name == "sum"))
        if table.kind in ("sparse", "geo"):
            yield "geo", table.kind == "geo"
            yield "gpubox", "G2Sum" in common.params
        elif table.kind == "dense":
            yield "gpubox", False


def _twice(clue: _Clue) -> list[_Clue]:
    return [clue, clue]


def _service_clues(document: Document | None) -> Iterator[_Clue]:
    if document:
        service = document.root.child(SERVICE).message
        yield "gpubox", service.server_class == LOCAL_SERVICE.server_class
        yield "gpubox", service.client_class == LOCAL_SERVICE.client_class


def _trainer_clues(trainer: Message | None) -> Iterator[_Clue]:
    if trainer is not None:
        yield "async", trainer.class_name != MULTI_TRAINER.name
        yield "async", trainer.device_worker_name != HOGWILD.name
        yield "async", trainer.HasField("pull_dense_param") or bool(trainer.downpour_param.program_config)
        yield "gpubox", trainer.use_ps_gpu
