"""Whatever a descriptor holds, validate answers with findings."""

import math
import os
import random

import pytest
from google.protobuf import text_format

import psdesc
from psdesc._core.schema.messages import is_repeated, new_message
from tests.support import CORPUS
from tests.validate.edits import SCHEMAS
from tests.validate.helpers import job_arguments

JOBS = (
    "faults/_bases/async_2x2",
    "faults/_bases/ctr",
    "faults/_bases/geo_2x2",
    "one_ps/gpubox_defaults",
    "pslib/copy_table",
    "pslib/multi_task",
    "pslib/accessor_unit",
)
ROUNDS = int(os.environ.get("PSDESC_MUTATIONS", "60"))
CHECKPOINT = CORPUS / "checkpoints/two_servers/model"
NUMBERS = (0, 1, 2, -1, 2**31 - 1, 2**32 - 1, 2**64 - 1, math.nan, math.inf, -math.inf, 1e-45, 1e38)
TEXTS = ("", "&", "{table}", "fill_constant&nan", "sum", "adam", "Param", "BarrierTable", "GraphTable")
TEXTS += ("MemorySparseGeoTable", "MemoryDenseTable", "CtrDoubleAccessor", "DownpourSparseValueAccessor")
TEXTS += ("DistMultiTrainer", "DownpourWorker", "HogwildWorker")


def fields_of(message):
    """Every field of every block that is written, set or not."""
    for field in message.DESCRIPTOR.fields:
        yield message, field
        if field.message_type and is_repeated(field):
            for item in getattr(message, field.name):
                yield from fields_of(item)
        elif field.message_type and message.HasField(field.name):
            yield from fields_of(getattr(message, field.name))


def mutate(message, rng):
    parent, field = rng.choice(list(fields_of(message)))
    content = getattr(parent, field.name)
    value = rng.choice(TEXTS if field.type == field.TYPE_STRING else NUMBERS)
    try:
        if rng.random() < 0.25 or (field.message_type and not is_repeated(field)):
            parent.ClearField(field.name)
        elif not is_repeated(field):
            setattr(parent, field.name, bool(value) if field.type == field.TYPE_BOOL else value)
        elif field.message_type:
            content.extend([rng.choice([*content, content.add()])])
        elif content and rng.random() < 0.7:
            content[rng.randrange(len(content))] = value
        else:
            content.append(value)
    except (TypeError, ValueError):
        pass  # The field cannot hold that value.


@pytest.mark.parametrize("job", JOBS)
def test_mutated_descriptors_give_findings(job, tmp_path):
    folder, failed = CORPUS / job, 0
    sources = {file.name: file.read_text() for file in sorted(folder.rglob("*.prototxt"))}
    originals = {
        name: text_format.Parse(text, new_message(SCHEMAS[name.split(".")[0]]))
        for name, text in sources.items()
    }
    for seed in range(ROUNDS):
        rng = random.Random(f"{job} {seed}")
        names = rng.sample(sorted(sources), rng.choice([1, len(sources), len(sources)]))
        for name in names:
            message = type(originals[name])()
            message.CopyFrom(originals[name])
            for _ in range(rng.choice([0, 1, 4, 20])):
                mutate(message, rng)
            (tmp_path / name).write_text(text_format.MessageToString(message))
        arguments = rng.choice([{}, job_arguments(folder), {"servers": rng.choice([1, 3, 100_000])}])
        checkpoint = CHECKPOINT if rng.random() < 0.3 else None
        try:
            report = psdesc.validate([tmp_path / name for name in names], checkpoint=checkpoint, **arguments)
        except psdesc.CannotRunError as error:
            assert checkpoint and "have none" in str(error), seed
            continue
        failed += not report.passed
        assert all(finding.file and finding.message for finding in report.findings), seed
    assert failed > ROUNDS // 4
