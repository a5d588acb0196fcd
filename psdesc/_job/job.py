"""A job: its tables, and the trainer of each program."""

from functools import cached_property

from psdesc._job.descriptors.document import Document
from psdesc._job.layout import JobLayout
from psdesc._job.sparse import SparseUse
from psdesc._job.tables import JobTable
from psdesc._job.trainer import Trainer


class Job(JobLayout):
    """The layout with the trainers that follow from it. A trainer sees the layout, and no other trainer."""

    @cached_property
    def trainers(self) -> list[Trainer]:
        """One for each TrainerDesc. Without any, those that Paddle would set up."""
        documents = self.descriptors.trainer_descs
        if not documents:
            listed = len(self.descriptors.fleet.message.trainer_param) if self.descriptors.fleet else 0
            return [Trainer(self, None, index) for index in range(len(self.programs) or listed or 1)]
        if len(documents) == len(self.programs):
            return [Trainer(self, document, index) for index, document in enumerate(documents)]
        indexes = {str(index): index for index in range(len(self.programs))}
        return [Trainer(self, document, indexes.get(_program_id(document))) for document in documents]

    def trainer_of(self, index: int) -> Trainer | None:
        """For a program. Where no `program_id` tells, the TrainerDesc at that position serves."""
        documents = self.descriptors.trainer_descs
        by_position = Trainer(self, documents[index], index) if index < len(documents) else None
        return next((trainer for trainer in self.trainers if trainer.index == index), by_position)

    @cached_property
    def _sparse_uses(self) -> dict[str, list[SparseUse]]:
        uses: dict[str, list[SparseUse]] = {}
        for index in range(len(self.programs)):
            for name, use in (self.trainer_of(index) or Trainer(self, None, index)).sparse.items():
                uses.setdefault(name, []).append(use)
        return uses

    def uses_of(self, table: JobTable) -> list[SparseUse]:
        """Of a sparse table, by each program that looks it up."""
        return self._sparse_uses.get(table.in_program.name or "", []) if table.in_program else []


def _program_id(document: Document) -> str:
    return next((str(config.program_id) for config in document.message.downpour_param.program_config), "")
