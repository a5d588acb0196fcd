"""A checkpoint's folder: a numbered folder for each table, `dnn_plugin/`, and psdesc's side file."""

import re
import struct
from collections.abc import Collection
from pathlib import Path

from isal import isal_zlib

from psdesc._checkpoint.parts import PART_FILE
from psdesc._core.errors import InputError
from psdesc._core.files import names_in, opened, unreadable
from psdesc._core.limits import MIB

SIDE_FILE = "psdesc.state"
"""The state that Paddle's own files omit."""
_OLD_MARK_FILE = "psdesc.saved"
FORMAT_VERSION = 1
_FIRST_LINE = re.compile(rb"psdesc state (\d{1,9})\n")
_CHECKSUMS = struct.Struct("<II")
"""After the first line: the CRC-32 of Paddle's files, and of the rest of the side file."""
_DO_WITHOUT = "Delete it to load Paddle's files alone."
GIVE_THE_TABLES = "Give the folder that holds `000`, `001` and so on."

INFERENCE_FOLDER = "dnn_plugin"
"""Where `save_inference_model` puts a file for each dense parameter and each `Embedding(sparse=True)`, by
name. Sparse tables lie beside it by id, as `save_persistables` writes them; dense tables get no folder."""
DOWNLOAD_IT = (
    f"Download `{INFERENCE_FOLDER}/` into each trainer's working folder: for a remote path, "
    "`load_inference_model` looks only there."
)
INFERENCE_PROGRAM = "__model__"
"""The pruned `ProgramDesc` in that folder. It is for serving: `load_inference_model` does not read it."""
RECORD_FILE = "psdesc-record.json"
"""See `record.py`."""
OLD_MIGRATION_FILE = "psdesc-migration.json"
"""What `migrate` wrote before there were records."""
UNFINISHED_FILE = "psdesc.unfinished"
"""Lies in a folder while `migrate` moves files into it one by one."""
DONEFILES = CHECKPOINTS_FILE, BASES_FILE, DELTAS_FILE = (
    "donefile.txt",
    "base_donefile.txt",
    "patch_donefile.txt",
)
"""In the root of its saves, PaddleRec's online trainer lists each kind in a file of its own."""
_DAY_DIGITS = 8


def is_online_root(names: Collection[str]) -> bool:
    """From the names in a folder."""
    return any(name in names for name in DONEFILES) and not any(map(is_table_folder, names))


def table_folder(table_id: int) -> str:
    return f"{table_id:03d}"


def is_table_folder(name: str) -> bool:
    return name.isdecimal() and len(name) < _DAY_DIGITS and name == table_folder(int(name))


def table_folders(checkpoint: Path) -> list[Path]:
    return [
        checkpoint / name
        for name in names_in(checkpoint)
        if name.isdecimal() and (checkpoint / name).is_dir()
    ]


def parts_in(folder: Path) -> list[Path]:
    """Of one table, in the order in which Paddle hands them to servers and shards."""
    return [folder / name for name in names_in(folder) if PART_FILE.fullmatch(name)]


def has_old_smoke_mark(checkpoint: Path, names: list[str]) -> bool:
    """Whether a smoke run saved these very files before there were records."""
    tables = [f.name for f in table_folders(checkpoint) if len(parts_in(f)) == len(names_in(f))]
    if set(names) - {SIDE_FILE, _OLD_MARK_FILE, *tables}:
        return False
    if _OLD_MARK_FILE in names:
        mark = b"Saved by psdesc smoke. CRC-32 of the parts: %08x\n" % _checksum(checkpoint)
        return (checkpoint / _OLD_MARK_FILE).read_bytes() == mark
    try:
        return read_side_file(checkpoint) is not None
    except InputError:
        return False


def write_side_file(checkpoint: Path, state: bytes) -> None:
    """After the tables' files, to which it is tied."""
    checksums = _CHECKSUMS.pack(_checksum(checkpoint), isal_zlib.crc32(state))
    (checkpoint / SIDE_FILE).write_bytes(b"psdesc state %d\n" % FORMAT_VERSION + checksums + state)


def read_side_file(checkpoint: Path) -> bytes | None:
    """None if there is none. Raises `InputError` unless it is whole, and was saved with these tables."""
    path = checkpoint / SIDE_FILE
    if not path.exists():
        return None
    with opened(path) as file:
        first_line, checksums, state = file.readline(), file.read(_CHECKSUMS.size), file.read()
    found = _FIRST_LINE.fullmatch(first_line)
    if found and int(found[1]) != FORMAT_VERSION:
        message = f"This side file has format version {int(found[1])}; this psdesc reads {FORMAT_VERSION}."
        raise unreadable(path, message, "Upgrade psdesc, or delete the file to load Paddle's files alone.")
    if not found or not state or _CHECKSUMS.unpack(checksums)[1] != isal_zlib.crc32(state):
        raise unreadable(path, "This side file is damaged or cut short.", _DO_WITHOUT)
    if _CHECKSUMS.unpack(checksums)[0] != _checksum(checkpoint):
        raise unreadable(path, "The tables' files have changed since this side file was saved.", _DO_WITHOUT)
    return state


def _checksum(checkpoint: Path) -> int:
    total = 0
    for part in (part for folder in table_folders(checkpoint) for part in parts_in(folder)):
        with opened(part) as file:
            while chunk := file.read(MIB):
                total = isal_zlib.crc32(chunk, total)
    return total
