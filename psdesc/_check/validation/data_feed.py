"""A DataFeedDesc, alone or against the program's feeds."""

from collections.abc import Iterator
from pathlib import Path

from psdesc._check.validation import rules
from psdesc._core.files import decoded, editor_mark, read_bytes
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import DESCRIPTOR_BYTES
from psdesc._core.schema.messages import Message, new_message
from psdesc._core.schema.parser import field_lines, parse_text
from psdesc._core.wording import listed, suggest
from psdesc._job.descriptors.reader import refused_mark
from psdesc._model.model import Model
from psdesc._model.multislot import SLOT_TYPES

_SLOTS = "multi_slot_desc.slots"


def check_data_feed(path: Path, model: Model | None) -> Iterator[Finding]:
    """Raises `InputError` if the file does not parse."""
    file, data = str(path), read_bytes(path, limit=DESCRIPTOR_BYTES)
    text = decoded(data, path)
    desc, unknown, _ = parse_text(text, new_message("data_feed"), file=file)
    if mark := editor_mark(data):
        yield refused_mark(mark, file)
    yield from (field.finding(rules.UNKNOWN_FIELD, file) for field in unknown)
    lines = field_lines(text, new_message("data_feed"))
    for field, message, fix in _mistakes(desc, model) if not unknown else ():
        line = lines.get(field) or lines.get(field.rpartition(".")[0], 1)
        yield rules.DATA_FEED.finding(message, Location(file, line, field), fix=fix)


def _mistakes(desc: Message, model: Model | None) -> Iterator[tuple[str, str, str | None]]:
    """Each with its field and its fix."""
    if desc.batch_size < 1:
        yield (
            "batch_size",
            f"`batch_size` is {desc.batch_size}, on which Paddle aborts.",
            "Set `batch_size` to 32.",
        )
    programs = model.programs if model else ()
    feeds = {var.name: var for program in programs for var in program.fed_variables}
    slots = desc.multi_slot_desc.slots
    for index, slot in enumerate(slots):
        at, feed = f"{_SLOTS}[{index}]", feeds.get(slot.name) if slot.is_used else None
        wanted = feed and SLOT_TYPES.get(feed.dtype)
        if not slot.HasField("name"):
            yield at, "This slot has no `name`, which is required.", "Add it."
        elif slot.type not in ([wanted] if wanted else SLOT_TYPES.values()):
            cause = f"its variable is {feed.dtype}" if feed and wanted else "Paddle reads only two types"
            fix = f'Set `type` to "{wanted}".' if wanted else 'Use "uint64" or "float".'
            yield f"{at}.type", f"The slot `{slot.name}` has the `type` `{slot.type}`, but {cause}.", fix
        elif model and slot.is_used and not feed:
            yield f"{at}.name", f"The program has no feed `{slot.name}`.", suggest(slot.name, feeds)
    used = {slot.name for slot in slots if slot.is_used}
    # Each program has a DataFeedDesc of its own, so this one must fill one of them.
    lacking = [
        [var.name for var in program.feeds if var.name in read and var.name not in used]
        for program in programs
        for read in [{name for op in program.forward_ops for name in op.input_names}]
    ]
    if missing := min(lacking, key=len, default=[]) if used <= feeds.keys() else []:
        message = f"The program reads {listed(missing)}, which no slot fills."
        yield _SLOTS, message, "Add a slot for each, with `is_used: true`."
