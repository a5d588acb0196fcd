"""A checkpoint's record: the job that saved it, its save mode and its parts. The one reader and writer.

Paddle passes over a file beside the tables' folders, so it neither reads a record nor removes one when it
saves there again. `SavedCheckpoint.record` therefore gives one only while it fits the files.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from isal import isal_zlib

from psdesc._checkpoint.folder import INFERENCE_FOLDER, RECORD_FILE, is_table_folder
from psdesc._checkpoint.parts import PART_FILE
from psdesc._checkpoint.rules import CHECKPOINT_RECORD
from psdesc._checkpoint.storage import Entry, StoredPath
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.limits import PROGRAM_BYTES

FORMAT_VERSION = 1
RECORD_AGAIN = "Record the job that saved these files with `psdesc record`, or delete the record."
_ENDING_BYTES = 8
"""gzip ends in the checksum and the length of its text."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """What a save says of itself. Files go by their path in the checkpoint, as `000/part-000.gz`."""

    written_by: str
    """The command: `attach`, `smoke`, `migrate` or `record`."""
    job: Mapping[str, str] = field(repr=False)
    """The files of the job's baseline, with logins masked."""
    save_mode: int | None
    """Paddle's, or None if it is not known."""
    parts: Mapping[str, int]
    """The bytes of each part, and of each file of the inference layout."""
    endings: Mapping[str, str] = field(default_factory=dict)
    """The last bytes of each table's largest part, which tell two saves of equal sizes apart. Local only."""
    checksums: Mapping[str, int] = field(default_factory=dict)
    """The CRC-32 of each file, if psdesc wrote them itself."""
    migration: Mapping[str, Any] = field(default_factory=dict)
    """What `migrate` did."""

    def to_bytes(self) -> bytes:
        content = {
            "format_version": FORMAT_VERSION,
            "written_by": self.written_by,
            "save_mode": self.save_mode,
            "parts": dict(sorted(self.parts.items())),
            "endings": dict(sorted(self.endings.items())),
            "checksums": dict(sorted(self.checksums.items())),
            "migration": dict(self.migration),
            "job": {name: _packed(text) for name, text in sorted(self.job.items())},
        }
        return json.dumps(content, indent=1).encode() + b"\n"


def read_record(file: StoredPath) -> Record:
    """Whether or not it fits the files. Raises `InputError` if it is damaged, or of a later release."""
    try:
        content = json.loads(file.read_bytes())
        version = content["format_version"]
        if _is_later(version):
            message = f"This record has format version {version}; this psdesc reads {FORMAT_VERSION}."
            raise InputError(
                CHECKPOINT_RECORD.finding(message, file.at(), fix="Upgrade psdesc.", severity="error")
            )
        if version != FORMAT_VERSION or type(content["save_mode"]) not in (int, type(None)):
            raise ValueError
        return Record(
            written_by=str(content["written_by"]),
            job={name: _unpacked(text) for name, text in _values_of(str, content["job"]).items()},
            save_mode=content["save_mode"],
            parts=_values_of(int, content["parts"]),
            endings=_values_of(str, content["endings"]),
            checksums=_values_of(int, content["checksums"]),
            migration=_values_of(object, content["migration"]),
        )
    except (ValueError, TypeError, KeyError, RecursionError, isal_zlib.error):  # type: ignore[misc]
        message = "This record is damaged or cut short."
        raise InputError(
            CHECKPOINT_RECORD.finding(message, file.at(), fix=RECORD_AGAIN, severity="error")
        ) from None


def is_of_a_later_release(file: StoredPath) -> bool:
    return _is_later((file.read_json() or {}).get("format_version"))


def _is_later(version: object) -> bool:
    return type(version) is int and version > FORMAT_VERSION


def _values_of(kind: type, content: object) -> dict[str, Any]:
    if not isinstance(content, dict) or not all(isinstance(value, kind) for value in content.values()):
        raise ValueError
    return content


def _packed(text: str) -> str:
    """Python's own zlib crashes beside Paddle 2.6."""
    return base64.b64encode(isal_zlib.compress(text.encode(errors="replace"))).decode()


def _unpacked(text: str) -> str:
    unpacker = isal_zlib.decompressobj()
    data = unpacker.decompress(base64.b64decode(text), PROGRAM_BYTES)
    if not unpacker.eof:
        raise ValueError
    return data.decode()


def record_save(
    folder: StoredPath, job: Mapping[str, str], *, save_mode: int | None, written_by: str
) -> None:
    """Write the record of a finished save, in place of any earlier one. Each table is listed once.

    Raises `CannotRunError` if the folder holds no part, or cannot be written.
    """
    if not (parts := saved_parts(folder)):
        raise cannot_run("This folder holds no saved table.", folder.at())
    record = Record(
        written_by=written_by, job=job, save_mode=save_mode, parts=sizes_of(parts), endings=endings_of(parts)
    )
    write_record(folder, record)


def write_record(folder: StoredPath, record: Record) -> None:
    (folder / RECORD_FILE).write_at_once(record.to_bytes())


def saved_parts(folder: StoredPath) -> dict[str, Entry]:
    """The files that a record of `folder` lists."""
    listings = {
        name: entry.path.entries()
        for name, entry in folder.entries().items()
        if entry.is_folder and (is_table_folder(name) or name == INFERENCE_FOLDER)
    }
    return parts_of(listings)


def parts_of(listings: Mapping[str, Mapping[str, Entry]]) -> dict[str, Entry]:
    """The files that a record lists, from the entries of each folder in a checkpoint."""
    return {
        f"{folder}/{name}": entry
        for folder, entries in listings.items()
        for name, entry in entries.items()
        if not entry.is_folder
        and (not name.startswith(".") if folder == INFERENCE_FOLDER else PART_FILE.fullmatch(name))
    }


def sizes_of(parts: Mapping[str, Entry]) -> dict[str, int]:
    return {name: part.size for name, part in parts.items()}


def endings_of(parts: Mapping[str, Entry]) -> dict[str, str]:
    largest = {_folder_of(name): name for name in sorted(parts, key=lambda name: parts[name].size)}
    return {name: _ending(parts[name]) for name in largest.values() if parts[name].path.is_local}


def _ending(part: Entry) -> str:
    (data,) = part.path.ranges([(max(part.size - _ENDING_BYTES, 0), _ENDING_BYTES)])
    return data.hex()


def _folder_of(name: str) -> str:
    return name.partition("/")[0]


class Difference(NamedTuple):
    """How one file differs from its record."""

    name: str
    clause: str
    """As in "`000/part-000.gz` is missing"."""
    is_loss: bool
    """It is missing or shorter, as after a copy that failed."""


def differences(record: Record, parts: Mapping[str, Entry]) -> list[Difference]:
    """Between `record` and the `parts` that are there now."""
    found = []
    for name, size in record.parts.items():
        if (part := parts.get(name)) is None:
            found.append(Difference(name, f"`{name}` is missing", is_loss=True))
        elif part.size != size:
            clause = f"`{name}` has {part.size:,} bytes, and {size:,} were saved"
            found.append(Difference(name, clause, is_loss=part.size < size))
        elif name in record.endings and part.path.is_local and _ending(part) != record.endings[name]:
            found.append(Difference(name, f"`{name}` has other bytes than were saved", is_loss=False))
    recorded = _folders(record.parts)
    for name in parts:
        # After a remote save, the trainer uploads that folder itself.
        uploaded = _folder_of(name) == INFERENCE_FOLDER and INFERENCE_FOLDER not in recorded
        if name not in record.parts and not uploaded:
            found.append(Difference(name, f"`{name}` was not saved with it", is_loss=False))
    return found


def sign_of_another_save(record: Record, parts: Mapping[str, Entry], found: list[Difference]) -> str | None:
    """What shows that the files were written again, if they were. Otherwise `found` is damage.

    Damage only takes bytes away. Another save adds some, or else leaves most parts of every table shorter.
    """
    if gain := next((each for each in found if not each.is_loss), None):
        return gain.clause
    shorter = [each for each in found if each.name in parts and parts[each.name].size]
    filled = [name for name, size in record.parts.items() if size]
    tables = _folders(filled) - {INFERENCE_FOLDER}
    in_tables = [name for name in filled if _folder_of(name) in tables]
    if tables <= _folders(each.name for each in shorter) and 2 * len(shorter) > len(in_tables):
        return shorter[0].clause
    return None


def _folders(names: Iterable[str]) -> set[str]:
    return set(map(_folder_of, names))
