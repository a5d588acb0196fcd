"""Planned values into messages."""

from psdesc._base.errors import InputError
from psdesc._base.findings import Location
from psdesc._base.rules import WRONG_VALUE
from psdesc._plan.plan import Fields
from psdesc._schema.messages import Message

Origins = dict[str, Location]
"""By field path within one document; the empty path stands for all the rest."""


def apply_fields(message: Message, fields: Fields, at: Location) -> None:
    """A path that ends in an index only makes that entry exist."""
    blocks = {"": message}
    for path, setting in fields.items():
        parent, _, name = path.rpartition(".")
        if name.endswith("]"):
            _block(blocks, path)
            continue
        block = blocks[parent] if parent in blocks else _block(blocks, parent)
        try:
            if isinstance(setting.value, list | tuple):
                if setting.value:
                    getattr(block, name).extend(setting.value)
            else:
                setattr(block, name, setting.value)
        except ValueError:
            shown = f" {setting.value:,}" if isinstance(setting.value, int) else ""
            finding = WRONG_VALUE.finding(
                f"`{path}` cannot hold the value{shown}.", setting.at if setting.at.file else at
            )
            raise InputError(finding) from None


def _block(blocks: dict[str, Message], path: str) -> Message:
    if path not in blocks:
        parent, _, step = path.rpartition(".")
        name, indexed, _ = step.partition("[")
        field = getattr(_block(blocks, parent), name)
        blocks[path] = field.add() if indexed else field
    return blocks[path]


def origins_of(fields: Fields, prefix: str = "") -> Origins:
    return {prefix + path: setting.at for path, setting in fields.items() if setting.at.file}
