"""Descriptor folders to compare: a recorded case, and a copy of it with an edit."""

import shutil

import psdesc
from psdesc._core.schema.printer import to_text
from psdesc._job.descriptors.reader import parse_document
from tests.support import CORPUS

ONE_PS = CORPUS / "faults/_bases/async"
PSLIB = CORPUS / "pslib/accessors_mixed/expected"
BREAKS, BEHAVIOUR, NO_EFFECT = "breaks-checkpoint", "changes-behaviour", "no-effect"


def copy_of(source, target):
    target.mkdir()
    for file in source.glob("*.prototxt"):
        shutil.copyfile(file, target / file.name)
    return target


def read(file):
    return parse_document(file.read_bytes(), str(file)).message


def edit(file, change):
    message = read(file)
    change(message)
    file.write_text(to_text(message), encoding="utf-8")


def substitute(folder, old, new, names="*.prototxt", count=-1):
    """Replace text in a folder's files. Inside a `fleet_desc` string, quotes are escaped."""
    found = False
    for file in folder.glob(names):
        text = file.read_text(encoding="utf-8")
        changed = text.replace(old, new, count)
        if '"' in old:
            changed = changed.replace(old.replace('"', '\\"'), new.replace('"', '\\"'), count)
        file.write_text(changed, encoding="utf-8")
        found |= changed != text
    assert found, old


def server_tables(message):
    return message.server_param.downpour_server_param.downpour_table_param


def changes(old, new, **options):
    return [(finding.rule, finding.message) for finding in psdesc.diff(old, new, **options).findings]


def only_change(old, new, **options):
    (finding,) = psdesc.diff(old, new, **options).findings
    return finding
