"""A baseline: the whole job as a few texts, with no login. A checkpoint's record holds the same."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from psdesc._core.schema.messages import Message
from psdesc._core.schema.printer import to_text
from psdesc._job.descriptors.descriptors import Descriptors, for_rank
from psdesc._job.descriptors.document import UNORDERED_LISTS, Document
from psdesc._job.descriptors.manifest import MANIFEST_FILE, Manifest
from psdesc._job.descriptors.reader import parse_folder
from psdesc._job.descriptors.secrets import printed_without_logins
from psdesc._model.model import Model
from psdesc._model.stored import MODEL_FILE, stored
from psdesc._model.wiring import packed_wiring


def baseline_files(descriptors: Descriptors, model: Model | None = None) -> dict[str, str]:
    """The text of each file, by name, as rank 0 has it. The same job gives the same texts.

    Without `model`, the one that the descriptors came with is kept. Descriptors without a manifest get one.
    """
    descriptors = for_rank(with_model(descriptors, model), 0)
    assert descriptors.manifest
    target = descriptors.manifest.target
    files = {
        name: printed_without_logins(to_text(_with_sorted_sets(document), target=target))
        for name, document in _by_file_name(descriptors).items()
    }
    if descriptors.stored_model:
        files[MODEL_FILE] = descriptors.stored_model.text
    manifest = descriptors.manifest._replace(files=tuple(sorted(files)), cluster=descriptors.cluster)
    return files | {MANIFEST_FILE: manifest.to_text()}


def parse_baseline(files: Mapping[str, str], origin: str) -> Descriptors:
    """The inverse of `baseline_files`. Findings show a file as `origin/name`.

    The model is parsed only when `load_model` asks for it. Raises `InputError` for a damaged file.
    """
    return parse_folder({name: text.encode(errors="replace") for name, text in files.items()}, origin)


def with_model(descriptors: Descriptors, model: Model | None) -> Descriptors:
    """The descriptors with a manifest, and with `model` as their stored model."""
    manifest = descriptors.manifest or Manifest(
        dialect=descriptors.dialect, cluster=descriptors.cluster, rank=descriptors.rank, mode=descriptors.mode
    )
    if model is None:
        return replace(descriptors, manifest=manifest)
    names = manifest.table_names
    if descriptors.dialect == "one_ps":
        names = tuple(table.name or "" for table in descriptors.tables if table.kind in ("sparse", "geo"))
    manifest = manifest._replace(
        losses=model.loss_arguments,
        slots=model.slots,
        table_names=names,
        wiring=packed_wiring(model, names),
        files=tuple(sorted({*manifest.files, MODEL_FILE})),
    )
    return replace(descriptors, manifest=manifest, stored_model=stored(model))


def _with_sorted_sets(document: Document) -> Message:
    if document.role != "trainer":
        return document.message
    desc = copy.deepcopy(document.message)
    for block in (desc, desc.hogwild_param, desc.downpour_param):
        for field, names in block.ListFields():
            if field.name in UNORDERED_LISTS:
                names.sort()
    return desc


def _by_file_name(descriptors: Descriptors) -> dict[str, Document]:
    files = {f"{each.role}.prototxt": each for each in descriptors.documents if each.role != "trainer"}
    trainers = descriptors.trainer_descs
    if len(trainers) == 1:
        return files | {"trainer.prototxt": trainers[0]}
    return files | {f"trainer.{index}.prototxt": each for index, each in enumerate(trainers)}
