"""Every static check of one job's descriptors."""

from psdesc._base.findings import Finding, Location
from psdesc._base.rules import SYNTAX
from psdesc._base.suggest import suggest
from psdesc._descriptors.job import Descriptors
from psdesc._program.model import Model


def check_descriptors(descriptors: Descriptors, model: Model | None) -> list[Finding]:
    """All findings, in one run. Without a `model`, those that the files alone can show."""
    return [
        SYNTAX.finding(
            f"Paddle has no field `{field.path}`.",
            Location(document.file, field.line, field.path),
            fix=suggest(field.path.rpartition(".")[2], field.known),
        )
        for document in descriptors.documents
        for field in document.unknown
    ]
