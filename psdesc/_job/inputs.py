"""Turning the arguments that several calls share into descriptors and a model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from psdesc._core.arguments import as_names, require_unset
from psdesc._core.errors import cannot_run
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Location, Report
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import enclosing
from psdesc._job.descriptors.manifest import Dataset
from psdesc._job.descriptors.reader import read_descriptors
from psdesc._model.data_files import DataText, PipeCommand, read_data
from psdesc._model.model import Model
from psdesc._model.reader import read_model
from psdesc._model.saved import CAPTURED_FOLDER, program_folders
from psdesc._model.stored import can_run
from psdesc._model.torch_module.fitting import fitted


@dataclass(frozen=True, kw_only=True)
class Generated(Report):
    """Generated descriptors, with the findings of generating and validating them."""

    files: Mapping[str, bytes] = field(repr=False)
    """The content of each file, by name."""
    _descriptors: Descriptors = field(repr=False)
    _model: Model = field(repr=False)
    _origins: Mapping[tuple[str, str], Location] = field(repr=False)
    """For a document's `file` and a field path, the line of the strategy or the model behind it."""
    _reader: PipeCommand | None = field(default=None, repr=False)
    """The strategy's `pipe_command`."""


DescriptorSource = StrPath | Sequence[StrPath] | Generated | Descriptors
"""A folder, a file, the files of one job, what `generate` returned, or a job that is read already."""


def load_descriptors(
    source: DescriptorSource,
    servers: int | None = None,
    trainers: int | None = None,
    heter_trainers: int | None = None,
) -> Descriptors:
    if isinstance(source, Generated):
        descriptors = source._descriptors
    elif isinstance(source, Descriptors):
        descriptors = source
    elif isinstance(source, str | os.PathLike):
        descriptors = read_descriptors(source)
    elif isinstance(source, Sequence) and source and all(isinstance(x, str | os.PathLike) for x in source):
        descriptors = read_descriptors(*source)
    else:
        raise cannot_run(
            f"Descriptors are given as a path or as the result of `generate`, not as {source!r}."
        )
    return descriptors.on_cluster(servers, trainers, heter_trainers)


def load_model(
    source: DescriptorSource,
    descriptors: Descriptors,
    program: object,
    loss: str | Sequence[str] | None,
    slots: Sequence[str] | None,
    paddle_python: StrPath | None = None,
    *,
    must_run: bool = True,
) -> Model | None:
    """`program`, or else the model that `source` holds. The manifest fills in the losses and slots.

    A stored PyTorch model cannot run, so it is returned only without `must_run`.
    """
    if program is None and isinstance(source, Generated):
        program = source._model
    manifest = descriptors.manifest
    if program is None:
        program = captured_program(descriptors)
    if program is None:
        model = descriptors.stored_model.model if descriptors.stored_model else None
        if model is None or (must_run and not can_run(model)):
            return None
        return read_model(model, losses=as_names(loss), slots=as_names(slots))
    losses = as_names(loss) or (manifest.losses if manifest else ())
    model = read_model(program, losses=losses, slots=as_names(slots), paddle_python=paddle_python)
    model = fitted(model, descriptors.dialect, descriptors.mode)
    return read_model(model, slots=manifest.slots) if manifest and not slots else model


def holds_model(descriptors: Descriptors) -> bool:
    return bool(descriptors.stored_model or captured_program(descriptors))


def captured_program(descriptors: Descriptors) -> Path | None:
    """The program that a rehearsal wrote beside the descriptors."""
    files = descriptors.manifest.files if descriptors.manifest else ()
    folder = Path(descriptors.documents[0].file).with_name(CAPTURED_FOLDER)
    listed = any(name.startswith(f"{CAPTURED_FOLDER}/") for name in files)
    return folder if listed and program_folders(folder) else None


class DataOptions(NamedTuple):
    """The arguments that say which data to read, and how."""

    data: StrPath | None = None
    parse_ins_id: bool = False
    parse_content: bool = False
    reader: str | None = None
    run_reader: bool = False

    def check(self) -> "DataOptions":
        if self.data is None:
            require_unset("without `data`", **self._asdict())
        return self

    def read(self, source: DescriptorSource, descriptors: Descriptors, *, limit: int) -> DataText | None:
        """The job's own settings count too."""
        if self.data is None:
            return None
        reader = PipeCommand(self.reader) if self.reader else None
        if self.run_reader and not reader:
            reader = source._reader if isinstance(source, Generated) else None
            if reader is None:
                fix = "Give the command with `--reader`, or a strategy that has `runner.pipe_command`."
                raise cannot_run("`--run-reader` needs the job's `pipe_command`, and none is known.", fix=fix)
        own = descriptors.manifest.dataset if descriptors.manifest else Dataset()
        prefixes = 0
        if self.parse_ins_id or own.parse_ins_id:
            prefixes += 1
        if self.parse_content or own.parse_content:
            prefixes += 1
        return read_data(Path(self.data), limit=limit, prefixes=prefixes, reader=reader)


def at_origin(finding: Finding, source: DescriptorSource) -> Finding:
    """Move a finding on a generated descriptor to the line of the user's that caused it."""
    if not isinstance(source, Generated) or not finding.file:
        return finding
    paths = [finding.field or ""]
    while paths[-1]:
        paths.append(enclosing(paths[-1]))
    origins = [at for path in paths if (at := source._origins.get((finding.file, path)))]
    origin = next((at for at in origins if at.file), next(iter(origins), None))
    return replace(finding, file=origin.file, line=origin.line) if origin else finding
