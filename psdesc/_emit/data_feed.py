"""The `DataFeedDesc` that a dataset over the program's slots has."""

from psdesc._base.errors import cannot_run
from psdesc._plan.plan import Request
from psdesc._program.model import Program
from psdesc._program.reader import ordered_slots
from psdesc._schema.messages import Message, new_message

_SLOT_TYPES = {"float32": "float", "int64": "uint64"}


def data_feed_desc(request: Request, program: Program) -> Message:
    values = request.strategy.values
    desc = new_message("data_feed")
    desc.name = "MultiSlotDataFeed"
    desc.batch_size = values.value("runner.train_batch_size", 1)
    desc.pipe_command = values.value("runner.pipe_command", "cat")
    desc.input_type = 0
    for name in ordered_slots(request.model, "The DataFeedDesc"):
        feed = program.blocks[0].variables.get(name)
        if feed is None:
            continue
        if feed.dtype not in _SLOT_TYPES:
            message = f"The feed `{name}` is {feed.dtype}, and Paddle's datasets read only float32 and int64."
            raise cannot_run(
                message, program.source(name), fix="Feed one of those, and cast it in the model."
            )
        slot = desc.multi_slot_desc.slots.add(name=name, type=_SLOT_TYPES[feed.dtype], is_used=True)
        if feed.lod_level == 0:
            slot.is_dense = True
            slot.shape.extend(feed.shape)
    return desc
