"""Our .proto files against the field tables that were dumped from real Paddle."""

import json
import re
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from psdesc._core.schema.messages import ENUM_VALUES_RENAMED_IN_3, FIELDS_RENAMED_IN_3
from tests.support import CORPUS, ROOT

COMPILED = ROOT / "psdesc/_core/schema/compiled"
SCHEMAS = {
    "one_ps": ("the_one_ps", "PSParameter"),
    "pslib": ("pslib", "PSParameter"),
    "trainer": ("trainer_desc", "TrainerDesc"),
    "data_feed": ("data_feed", "DataFeedDesc"),
    "program": ("framework", "ProgramDesc"),
}
OLD_NAMES = {new: old for old, new in (FIELDS_RENAMED_IN_3 | ENUM_VALUES_RENAMED_IN_3).items()}
# Paddle itself changed these after 1.8, and we follow the later releases.
CHANGED_SINCE_1_8 = {("ProgramDesc", "op_compatible_map"), ("SectionWorkerParameter", "section_config")}


def ours(schema):
    """Fields by message and name, and enums by name."""
    file = FileDescriptorProto.FromString((COMPILED / f"{schema}.binpb").read_bytes())
    fields, enums = {}, {}

    def walk(prefix, messages, own_enums):
        enums.update({prefix + e.name: {v.name: v.number for v in e.value} for e in own_enums})
        for message in messages:
            fields.update({(prefix + message.name, field.name): field for field in message.field})
            walk(f"{prefix}{message.name}.", message.nested_type, message.enum_type)

    walk("", file.message_type, file.enum_type)
    return fields, enums


def local_name(type_name):
    return re.sub(r"^[a-z_.]+", "", type_name or "").replace("DenseTensor", "LoDTensor")


def as_row(field):
    default = field.default_value if field.HasField("default_value") else None
    if default is not None and field.type not in (field.TYPE_STRING, field.TYPE_ENUM):
        default = json.loads(default)
    return {
        "number": field.number,
        "type": FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower(),
        "type_name": local_name(field.type_name),
        "label": FieldDescriptorProto.Label.Name(field.label).removeprefix("LABEL_").lower(),
        "default": default,
        "packed": field.options.packed,
    }


def paddles(version, schema):
    """The fields that can occur below the schema's root message, and its enums."""
    name, root = SCHEMAS[schema]
    table = json.loads((CORPUS / f"schemas/paddle-{version}.json").read_text())["schemas"][name]
    if table is None:
        return {}, {}
    fields, reached = {}, [root]
    for message in reached:
        for row in table["fields"]:
            key = (local_name(row.get("message")), OLD_NAMES.get(row["field"], row["field"]))
            if key[0] == message and not (version == "1.8.5" and key in CHANGED_SINCE_1_8):
                inner = local_name(row["type_name"])
                fields[key] = {k: v for k, v in row.items() if k not in ("message", "field")}
                fields[key]["type_name"] = inner
                reached += [inner] * (inner not in reached)
    return fields, {name: values for name, values in table["enums"].items() if name in reached}


@pytest.mark.parametrize(
    ("version", "schema"),
    [(v, s) for v in ("1.8.5", "2.6.2", "3.3.1") for s in SCHEMAS if (v, s) != ("1.8.5", "one_ps")],
)
def test_every_field_of_paddles_is_ours(version, schema):
    (fields, enums), (expected, expected_enums) = ours(schema), paddles(version, schema)
    assert expected
    assert {key: key in fields and as_row(fields[key]) for key in expected} == expected
    for name, values in expected_enums.items():
        assert {OLD_NAMES.get(value, value): number for value, number in values.items()}.items() <= enums[
            name
        ].items()


@pytest.mark.parametrize("schema", SCHEMAS)
def test_we_have_no_field_that_paddle_lacks(schema):
    assert ours(schema)[0].keys() == paddles("2.6.2", schema)[0].keys() | paddles("3.3.1", schema)[0].keys()


def test_the_compiled_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/compile_protos.py", tmp_path], check=True)
    new, old = (
        {file.name: file.read_bytes() for file in folder.iterdir()} for folder in (tmp_path, COMPILED)
    )
    assert new == old, "Run `make generated`."


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_field_has_a_comment(schema):
    lines = [line.strip() for line in (ROOT / f"proto/psdesc/{schema}.proto").read_text().splitlines()]
    fields = [i for i, line in enumerate(lines) if line.startswith(("optional", "required", "repeated"))]
    assert len(fields) == len(ours(schema)[0])
    assert [lines[i] for i in fields if "// " not in lines[i] and not lines[i - 1].startswith("//")] == []
