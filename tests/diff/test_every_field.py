"""For every field of the schemas: a changed value is reported, and a changed spelling is not."""

import random
import re

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

import psdesc
from psdesc._core.schema.messages import is_repeated
from psdesc._core.schema.printer import to_text
from tests.diff.helpers import ONE_PS, PSLIB, read
from tests.support import CORPUS

FILES = [ONE_PS / "worker.prototxt", PSLIB / "fleet.prototxt", PSLIB / "trainer.prototxt"]
UNORDERED = ("downpour_table_param", "dense_table", "sparse_table", "table_accessor_save_param")
# How findings word the fields that they do not simply name.
WORDING = {"table_id": "moves from id|is added", "table_name": "renamed", "mpi_size": "trainers"}


def leaves(descriptor, above=()):
    for field in descriptor.fields:
        if field.message_type:
            yield from leaves(field.message_type, (*above, field))
        elif field.name != "fleet_desc" and not (field.enum_type and len(field.enum_type.values) == 1):
            yield (*above, field)


def holder(message, path):
    """The block that holds the leaf, made where it is absent."""
    for field in path[:-1]:
        message = getattr(message, field.name)
        if is_repeated(field):
            message = message[0] if message else message.add()
        message.SetInParent()
    return message


def another_value(field, current, rng):
    if field.type == field.TYPE_BOOL:
        return not current
    if field.type == field.TYPE_ENUM:
        return rng.choice([value.number for value in field.enum_type.values if value.number != current])
    if field.type == field.TYPE_STRING:
        return f"{current or ''}{rng.choice('xyé')}"
    step = rng.randint(20, 90)
    return (current or 0) + (step / 64 if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else step)


def diff_of(tmp_path, name, *texts):
    files = [tmp_path / side / name for side in ("old", "new")]
    for file, text in zip(files, texts, strict=True):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return psdesc.diff(*files)


def changed_pairs(base):
    rng = random.Random(5)
    for path in leaves(base.DESCRIPTOR):
        old, new, field = type(base)(), type(base)(), path[-1]
        old.CopyFrom(base)
        holder(old, path)
        new.CopyFrom(old)
        block = holder(new, path)
        if not is_repeated(field):
            setattr(block, field.name, another_value(field, getattr(block, field.name), rng))
        elif values := getattr(block, field.name):
            values[-1] = another_value(field, values[-1], rng)
        else:
            values.append(another_value(field, None, rng))
        yield path, old, new


def names(finding, path):
    leaf = path[-1].name
    if leaf in ("program_id", "param", "key", "table_id") and f".{path[-2].name}[" in f".{finding.field}":
        return True  # it identifies its block, so the block is reported
    return leaf in (finding.field or "") or re.search(WORDING.get(leaf, leaf), finding.message)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_change_to_any_field_is_reported(file, tmp_path):
    base, count = read(file), 0
    if file.stem == "trainer":
        base.ClearField("fleet_desc")
    for path, old, new in changed_pairs(base):
        report = diff_of(tmp_path, file.name, to_text(old), to_text(new))
        dotted = ".".join(field.name for field in path)
        assert not report.passed, dotted
        assert any(names(finding, path) for finding in report.findings), (dotted, report.findings)
        count += 1
    assert count > 150


def test_a_change_to_any_field_of_the_embedded_fleet_desc_is_reported(tmp_path):
    trainer = read(PSLIB / "trainer.prototxt")
    for path, *fleets in changed_pairs(read(PSLIB / "fleet.prototxt")):
        texts = []
        for fleet in fleets:
            trainer.fleet_desc = to_text(fleet)
            texts.append(to_text(trainer))
        findings = diff_of(tmp_path, "trainer.prototxt", *texts).findings
        assert any(names(f, path) and f.field.startswith("fleet_desc.") for f in findings), path[-1].full_name


def disguise(message, rng, share):
    """Shuffle the tables, and write out or drop a `share` of the values that equal their defaults."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name == "fleet_desc" and value:
            fleet = text_format.Parse(value, type(read(PSLIB / "fleet.prototxt"))())
            disguise(fleet, rng, share)
            message.fleet_desc = text_format.MessageToString(fleet, as_one_line=True)
        elif is_repeated(field) and field.message_type:
            for item in value:
                disguise(item, rng, share)
            if field.name in UNORDERED:
                order = rng.sample(range(len(value)), len(value))
                items = [value[index].SerializePartialToString() for index in order]
                del value[:]
                for item in items:
                    value.add().MergeFromString(item)
        elif field.message_type:
            disguise(value, rng, share)
        elif not is_repeated(field) and value == field.default_value and rng.random() < share:
            if message.HasField(field.name):
                message.ClearField(field.name)
            else:
                setattr(message, field.name, value)


def reformatted(message, rng):
    text = text_format.MessageToString(
        message,
        as_one_line=rng.random() < 0.3,
        use_short_repeated_primitives=rng.random() < 0.5,
        pointy_brackets=rng.random() < 0.5,
        indent=rng.randrange(4),
    )
    text = re.sub(r"(?<=: )(-?\d+)\.0\b(?![\"\\])", r"\1", text)
    return f"# a comment\n{text}".replace("\n", "\r\n").encode(rng.choice(["utf-8", "utf-8-sig"]))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_spelling_out_every_default_is_not_a_change(file, tmp_path):
    message = read(file)
    disguise(message, random.Random(0), share=1)
    assert len(to_text(message)) > len(file.read_text())
    assert diff_of(tmp_path, file.name, file.read_text(), to_text(message)).findings == ()


RECORDED = sorted(
    file for suite in ("one_ps", "pslib") for file in CORPUS.glob(f"{suite}/*/expected/*.prototxt")
)


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(file=st.sampled_from(RECORDED), seed=st.integers(0, 2**16), binary=st.booleans())
def test_order_format_and_defaults_are_not_changes(tmp_path_factory, file, seed, binary):
    message, rng = read(file), random.Random(seed)
    disguise(message, rng, share=rng.random())
    other = tmp_path_factory.mktemp("disguised") / (f"{file.stem}.pb" if binary else file.name)
    other.write_bytes(message.SerializePartialToString() if binary else reformatted(message, rng))
    assert psdesc.diff(file, other).findings == ()
