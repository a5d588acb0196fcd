"""Descriptor files and folders, text or binary, from disk or from memory."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from psdesc._core.errors import InputError, cannot_run, too_many_tables
from psdesc._core.files import StrPath, decoded, editor_mark, is_binary, names_in, read_bytes, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import DESCRIPTOR_BYTES, PROGRAM_BYTES, TABLES
from psdesc._core.rules import LOADER_REFUSES, UNREADABLE_FILE
from psdesc._core.schema.messages import Message, is_repeated, new_message
from psdesc._core.schema.parser import UnknownField, parse_text
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import SCHEMAS, Document, Role
from psdesc._job.descriptors.manifest import MANIFEST_FILE, Manifest, parse_manifest
from psdesc._job.descriptors.secrets import without_password_parts
from psdesc._job.descriptors.tables import SERVER_TABLES, tables_of
from psdesc._model.stored import MODEL_FILE, StoredModel

FILE_NAME = re.compile(r"(?P<role>worker|server|fleet|trainer)(?:\.(?P<program>\d+))?\.(?P<form>prototxt|pb)")
_OTHER_KINDS = (
    (r"^<{7} ", "This file has an unresolved merge conflict.", "Resolve it, or generate the file again."),
    (
        r'\A\s*\{\s*"',
        "This is JSON, where protobuf text was expected.",
        "Give the descriptors, or their folder.",
    ),
    (
        r"^(runner|hyper_parameters|jobs):",
        "This is a YAML strategy or project file, where a descriptor was expected.",
        "Run `psdesc generate` on it first.",
    ),
    (
        r"^\s*multi_slot_desc\b|^name: \"MultiSlot",
        "This is a DataFeedDesc, which describes a dataset and no tables.",
        "Only `psdesc validate` reads it.",
    ),
    (
        r"^(a_sync|a_sync_configs|trainer_desc_configs)\b",
        "This is a `DistributedStrategy`, from which Paddle has yet to make the descriptors.",
        "Load it with `load_from_prototxt`, and give the object to `psdesc.generate`.",
    ),
    (
        r"^(node|layer|feed_var) \{",
        "This is a model of another tool, such as TensorFlow, Caffe or Paddle Serving, and no descriptor.",
        "Give the descriptors, or their folder.",
    ),
    (
        r"^blocks \{",
        "This is a program, where a descriptor was expected.",
        "Run `psdesc generate` on it first.",
    ),
)


def read_descriptors(*paths: StrPath) -> Descriptors:
    """One folder, or files of any name that belong to one job."""
    if len(paths) == 1 and Path(paths[0]).is_dir():
        return read_folder(Path(paths[0]))
    return _assemble([(str(path), read_bytes(Path(path), limit=DESCRIPTOR_BYTES)) for path in paths], None)


def read_folder(folder: Path) -> Descriptors:
    files = {
        name: read_bytes(folder / name, limit=size_limit(name)) for name in wanted_files(names_in(folder))
    }
    return parse_folder(files, str(folder))


def size_limit(name: str) -> int:
    return PROGRAM_BYTES if name == MODEL_FILE else DESCRIPTOR_BYTES


def wanted_files(names: Sequence[str]) -> list[str]:
    """Of a folder's files, those that `parse_folder` reads. Text wins over its binary twin."""
    matches = [match for name in names if (match := FILE_NAME.fullmatch(name))]
    kept = [m for m in matches if m["form"] == "prototxt" or f"{m[0][:-3]}.prototxt" not in names]
    kept.sort(key=lambda match: (match["role"], int(match["program"] or 0)))
    wanted = [match[0] for match in kept]
    if MANIFEST_FILE in names:
        wanted += [name for name in (MANIFEST_FILE, MODEL_FILE) if name in names]
    return wanted


def parse_folder(files: Mapping[str, bytes], folder: str) -> Descriptors:
    """A folder's content by file name. `folder` only goes into findings."""
    names = list(filter(FILE_NAME.fullmatch, wanted_files(list(files))))
    manifest = None
    if MANIFEST_FILE in files:
        file = str(Path(folder, MANIFEST_FILE))
        manifest = parse_manifest(decoded(files[MANIFEST_FILE], file), file)
    if not names:
        fix = "It should hold server.prototxt and worker.prototxt, or fleet.prototxt; or name a file."
        raise cannot_run("There is no descriptor in this folder.", Location(folder), fix=fix)
    descriptors = _assemble([(str(Path(folder, name)), files[name]) for name in names], manifest)
    if not (manifest and MODEL_FILE in manifest.files and MODEL_FILE in files):
        return descriptors
    file = str(Path(folder, MODEL_FILE))
    return replace(descriptors, stored_model=StoredModel(decoded(files[MODEL_FILE], file), file))


def _assemble(files: Sequence[tuple[str, bytes]], manifest: Manifest | None) -> Descriptors:
    documents: list[Document] = []
    mistakes: list[Finding] = []
    for file, data in files:
        try:
            documents.append(parse_document(data, file))
        except InputError as error:
            mistakes += error.findings
    if mistakes:
        raise InputError(*mistakes)
    return bundle(documents, manifest)


def bundle(documents: Sequence[Document], manifest: Manifest | None = None) -> Descriptors:
    single: dict[Role, Document] = {}
    for document in documents:
        if document.role != "trainer" and single.setdefault(document.role, document) is not document:
            message = f"This and {single[document.role].file} are both {document.role} descriptors."
            raise cannot_run(message, Location(document.file), fix="Give the files of one job.")
    if "fleet" in single and len(single) > 1:
        message = "This PSLib descriptor lies beside one-PS descriptors."
        raise unreadable(single["fleet"].file, message, "Keep one dialect to a folder.")
    if manifest and single and ("fleet" in single) != (manifest.dialect == "pslib"):
        file = next(iter(single.values())).file
        message = f"The {MANIFEST_FILE} beside this file is that of a {manifest.dialect} job."
        raise unreadable(file, message, "Keep one dialect to a folder, or generate it again.")
    return Descriptors(
        worker=single.get("worker"),
        server=single.get("server"),
        fleet=single.get("fleet"),
        trainer_descs=tuple(document for document in documents if document.role == "trainer"),
        manifest=manifest,
        **(asdict(manifest.cluster) if manifest else {}),
    )


def parse_document(data: bytes, file: str, role: Role | None = None) -> Document:
    """A standard file name gives the role; for any other, the content does."""
    if role is None and (standard := FILE_NAME.fullmatch(Path(file).name)):
        role = next(known for known in get_args(Role) if known == standard["role"])
    text = None if is_binary(data) else decoded(data, file)
    # A worker descriptor lists each table twice. Counting spares parsing a file that is far past the limit.
    if text and text.count(SERVER_TABLES.rpartition(".")[2]) > 2 * TABLES:
        raise too_many_tables(file)
    document = _parse_binary(data, file, role) if text is None else _parse_text(text, file, role)
    if document.role != "trainer" and len(document.root.child(SERVER_TABLES).message) > TABLES:
        raise too_many_tables(file)
    mark = text and editor_mark(data)
    return replace(document, mark=mark) if mark else document


def refused_mark(mark: str, file: str) -> Finding:
    """`mark` is what `editor_mark` says."""
    message = f"This descriptor {mark}, so protobuf refuses it."
    return LOADER_REFUSES.finding(message, Location(file, 1), fix="Save it as UTF-8 without that mark.")


def is_data_feed(text: str) -> bool:
    """A TrainerDesc may hold a DataFeedDesc too."""
    return (_mentions(text, "multi_slot_desc") or '"MultiSlot' in text[:200]) and not _role_of_text(text)


def _parse_text(text: str, file: str, role: Role | None) -> Document:
    seems = _role_of_text(text)
    if role and seems and SCHEMAS[role] != SCHEMAS[seems]:
        kinds = {"one_ps": "a one-PS descriptor", "pslib": "a PSLib descriptor", "trainer": "a TrainerDesc"}
        message = f"This is {kinds[SCHEMAS[seems]]}, where {kinds[SCHEMAS[role]]} was expected."
        raise unreadable(file, message, f"Name it {seems}.prototxt.")
    role = role or seems or ("worker" if _mentions(text, "worker_param") else "server")
    try:
        message, unknown, spellings = parse_text(text, new_message(SCHEMAS[role]), file=file)
    except InputError as error:
        raise _not_a_descriptor(text, file) or error from None
    if (
        unknown
        and not seems
        and not message.HasField("server_param")
        and (other := _not_a_descriptor(text, file))
    ):
        raise other
    if not message.ListFields() and not seems:
        raise unreadable(file, "This file has no field of a descriptor.")
    unknown = without_password_parts(unknown, text)
    return Document(role=role, file=file, message=message, text=text, unknown=unknown, spellings=spellings)


def _not_a_descriptor(text: str, file: str) -> InputError | None:
    """What a text that does not parse is instead, if that shows."""
    for pattern, message, fix in _OTHER_KINDS:
        if found := re.search(pattern, text, re.M):
            at = Location(file, text.count("\n", 0, found.end()) + 1)
            return InputError(UNREADABLE_FILE.finding(message, at, fix=fix))
    return None


def _mentions(text: str, field: str) -> bool:
    """Whether `field` is written outside comments and strings."""
    return any(
        re.fullmatch(
            r"""(?:[^#"']|"[^"]*")*(?<!\w)""", text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        )
        for found in re.finditer(rf"{field}\s*[:{{<]", text)
    )


def _role_of_text(text: str) -> Role | None:
    if _mentions(text, "class_name") or _mentions(text, "device_worker_name"):
        return "trainer"
    if _mentions(text, "common"):
        return "worker" if _mentions(text, "worker_param") else "server"
    pslib_only = ("sparse_sgd_param", "dense_sgd_param", "downpour_accessor_param", "sparse_commonsgd_param")
    if any(_mentions(text, field) for field in (*pslib_only, "trainer_param")):
        return "fleet"
    return None


def _parse_binary(data: bytes, file: str, role: Role | None) -> Document:
    """Field numbers overlap between the schemas, so take the one that leaves the least unexplained."""
    candidates = []
    roles: list[Role] = [role] if role else ["server", "fleet", "trainer"]
    for tried in roles:
        message = new_message(SCHEMAS[tried])
        try:
            message.ParseFromString(data)
            unknown = tuple(_unknown_numbers(message, ""))
        except (DecodeError, UnicodeDecodeError):
            continue
        if not role and tried == "server" and message.HasField("worker_param"):
            tried = "worker"
        document = Document(role=tried, file=file, message=message, unknown=unknown)
        if _is_plausible(document):
            candidates.append(document)
    if not candidates:
        raise unreadable(file, "This binary file is not a descriptor, or is cut short.")
    return min(candidates, key=lambda document: len(document.unknown))


def _is_plausible(document: Document) -> bool:
    if document.role == "trainer":
        return str(document.message.class_name or document.message.device_worker_name).isidentifier()
    return any(table.kind for table in tables_of(document))


def _unknown_numbers(message: Message, prefix: str) -> list[UnknownField]:
    """Raises `DecodeError` for text that is not UTF-8, which some protobuf runtimes hand out as bytes."""
    found = [
        UnknownField(
            f"{prefix}{entry.field_number}", None, str(entry.data) if entry.wire_type == 0 else "...", ()
        )
        for entry in UnknownFieldSet(message)  # type: ignore[attr-defined]
    ]
    for field, content in message.ListFields():
        if field.message_type and is_repeated(field):
            for index, item in enumerate(content):
                found += _unknown_numbers(item, f"{prefix}{field.name}[{index}].")
        elif field.message_type:
            found += _unknown_numbers(content, f"{prefix}{field.name}.")
        elif field.type == field.TYPE_STRING and bytes in map(
            type, content if is_repeated(field) else [content]
        ):
            raise DecodeError
    return found
