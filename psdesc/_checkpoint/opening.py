"""From a command's arguments to a checkpoint, and to the job that saved it."""

import os
from pathlib import Path

from psdesc._checkpoint import hadoop
from psdesc._checkpoint.folder import RECORD_FILE, is_online_root, is_table_folder
from psdesc._checkpoint.online import ListedSave, OnlineRoot
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import InputError
from psdesc._job.baseline import parse_baseline
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.inputs import DescriptorSource, load_descriptors


def open_checkpoint(name: str, given: object) -> SavedCheckpoint:
    """From the argument `name`. The root of an online trainer's saves stands for its last checkpoint."""
    folder = StoredPath.of(name, given)
    root = OnlineRoot.at(folder)
    return last_checkpoint(root) if root else SavedCheckpoint(folder)


def last_checkpoint(root: OnlineRoot) -> SavedCheckpoint:
    saved = listed_save(root, root.last_checkpoint)
    saved.findings += root.moved()
    return saved


def listed_save(root: OnlineRoot, save: ListedSave) -> SavedCheckpoint:
    """Raises `InputError` if it is gone."""
    folder = root.folder_of(save)
    if not folder.exists():
        raise InputError(root.missing(save))
    return SavedCheckpoint(folder, root=root.folder, listed_as=save)


def recorded_descriptors(saved: SavedCheckpoint, instead: str) -> Descriptors:
    """With the model as their `stored_model`. `instead` names the options that do without a record."""
    return parse_baseline(saved.require_record(instead).job, (saved.folder / RECORD_FILE).shown)


def descriptors_of(saved: SavedCheckpoint, source: DescriptorSource | None, option: str) -> Descriptors:
    """Of the job that saved it: those that `option` gave as `source`, or else the recorded ones."""
    return recorded_descriptors(saved, f"`{option}`") if source is None else given_descriptors(source)


def given_descriptors(source: DescriptorSource, servers: int | None = None) -> Descriptors:
    """A checkpoint stands for its recorded job."""
    if not is_checkpoint(source):
        return load_descriptors(source, servers)
    descriptors = recorded_descriptors(open_checkpoint("descriptors", source), "the job's descriptors")
    return descriptors.on_cluster(servers, None, None)


def is_checkpoint(source: object) -> bool:
    """Whether an argument that may name descriptors names a checkpoint, or a root of them."""
    if not isinstance(source, str | os.PathLike):
        return False
    if hadoop.is_url(os.fspath(source)):
        return True
    try:
        names = {entry.name for entry in Path(source).iterdir()}
    except (OSError, ValueError):
        return False
    if RECORD_FILE in names:
        return True
    holds_descriptors = any(name.endswith((".prototxt", ".pb")) for name in names)
    return not holds_descriptors and (is_online_root(names) or any(map(is_table_folder, names)))
