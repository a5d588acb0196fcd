"""Cutting a script's datasets down to a sample, and keeping what their readers give.

Only the native side is told of the sample, so the script and Paddle's Python go on seeing the whole list.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format
from paddle.base.proto import data_feed_pb2

from psdesc._guest.script import loops
from psdesc._guest.script.journal import (
    SETTINGS_VARIABLE,
    here,
    is_users,
    kept,
    kept_surroundings,
    record,
    settings,
    stack,
)
from psdesc._guest.script.remote import local_path, stand_in

_BATCHES, _LEAST_LINES = 16, 512
_ODD_FILES = 2
_MOST_FAULTY_LISTS = 100
_PREFIXES = ("set_parse_ins_id", "set_parse_content", "set_parse_logkey")
_KEEP_OUTPUT = f"""unset {SETTINGS_VARIABLE}
kept=$(mktemp "$1XXXXXX"); readlink /proc/$$/fd/0 > "$kept"
bash -o pipefail -c "$3" 2> "$kept.err" | head -n "$2" > "$kept.out"
status=${{PIPESTATUS[0]}}
if [ "$(wc -l < "$kept.out")" -ge "$2" ]; then status=0; else cat "$kept.err" >&2; fi
echo "$status" > "$kept.status"; cat "$kept.out"; exit "$status"
"""
"""Runs the reader `$3` on one file for `$2` lines. One that is cut off may die of its broken pipe.

Paddle gets the lines only once they are kept, since it may crash on the first.
"""


class FileList(NamedTuple):
    names: tuple[str, ...] = ()
    at: Any = None
    """Of `set_filelist`."""
    sample: tuple[str, ...] = ()
    has_bytes: bool = False
    """Also where a file is missing, which is a fault of its own."""
    has_faults: bool = False
    kept: str = ""
    """The run's file that holds each name with its local path."""


class SampledDataset:
    """What is known of one native dataset."""

    def __init__(self) -> None:
        self.name = os.urandom(6).hex()
        self.files = FileList(at=here())
        self.prefixes: set[str] = set()
        self.output_prefix = ""
        """How the names start of the files that keep what its reader gave."""
        self.memory, self.memory_at = "empty", here()
        """`empty`, `preloading`, `loaded` or `released`, and the line that made it so."""
        self.in_memory: list[FileList] = []
        self.shuffled = False
        """Among the trainers, so that it may hold examples of another's files."""

    def before_a_pass(self, *, in_memory: bool) -> dict[str, Any]:
        """What the pass will get, by the script's calls alone."""
        lists = self.in_memory if in_memory else [self.files]
        names = frozenset(name for each in lists for name in each.names)
        if not names or names not in _SEEN_LISTS:
            loops.count_new_list()
        _SEEN_LISTS.add(names)
        return {
            "files": len(names),
            "all_sampled": all(len(each.sample) == len(each.names) for each in lists),
            "has_faults": any(each.has_faults for each in lists),
            "has_bytes": any(each.has_bytes for each in lists),
            "files_at": (lists or [self.files])[-1].at,
            "stack": [place for place in stack() if is_users(place[0])],
            "names": hash(names),
            "memory": self.memory if in_memory else None,
            "memory_at": self.memory_at,
            "unloaded_list": self.files.kept if self.files.names and set(self.files.names) - names else None,
            "unloaded_at": self.files.at,
            "shuffled": in_memory and self.shuffled,
        }


_SEEN_LISTS: set[frozenset[str]] = set()
_FAULTY_LISTS: list[str] = []
_DATASETS: weakref.WeakKeyDictionary[Any, SampledDataset] = weakref.WeakKeyDictionary()
"""A native dataset must be freed when the script lets go of it, since that can abort the trainer."""


def dataset_of(native: Any) -> SampledDataset:
    if native not in _DATASETS:
        _DATASETS[native] = SampledDataset()
    return _DATASETS[native]


def finish_preloads() -> None:
    """For a loop that is cut, whose next round would have waited for them."""
    for native, dataset in list(_DATASETS.items()):
        if dataset.memory == "preloading":
            native.wait_preload_done()


def _sample(files: list[str]) -> list[str]:
    """The first and the last file, and some whose names are unlike theirs, such as `_SUCCESS`."""

    def shape(file: str) -> str:
        return re.sub(r"[\da-f]*\d[\da-f]*", "0", file.rpartition("/")[2])

    ends = files[:1] + files[1:][-1:]
    usual = set(map(shape, ends))
    odd = {shape(file): file for file in files if shape(file) not in usual}
    return (
        ends
        + sorted(odd.values(), key=lambda file: not file.rpartition("/")[2].startswith(("_", ".")))[
            :_ODD_FILES
        ]
    )


def _why_unreadable(file: str) -> str | None:
    if os.path.isdir(file):  # noqa: PTH112 (there may be very many)
        return "is a folder"
    return (
        None if os.access(file, os.R_OK) else "cannot be read" if os.path.lexists(file) else "does not exist"
    )


def _is_false_gzip(file: str) -> bool:
    with Path(file).open("rb") as stream:
        return file.endswith(".gz") and stream.read(2) not in (b"\x1f\x8b", b"")


def _has_bytes(file: str) -> bool:
    try:
        return os.path.getsize(file) > 0  # noqa: PTH202 (there may be very many)
    except OSError:
        return True


def _set_filelist(original: Any, native: Any, files: Any) -> None:
    original(native, files)  # which refuses what is no list of names
    dataset = dataset_of(native)
    # Paddle sets a `QueueDataset`'s list again in each pass.
    if tuple(files) != dataset.files.names or sys._getframe(2).f_code.co_name != "_prepare_to_run":
        dataset.files = _listed(files)
    original(native, [local_path(file, reading=True) for file in dataset.files.sample])


def _listed(files: list[str]) -> FileList:
    places = {name: stand_in(name)[0] for name in files}
    filled = [name for name in files if _has_bytes(places[name])]
    sample = _sample(filled or list(files))
    # A script that goes through all these files itself, to count their lines say, gets the sample too.
    loops.SAMPLES[:] = [*loops.SAMPLES[-3:], (files, sample)]
    # Of remote data only a sample is at hand, so what is not trained on need not be there.
    needed = [
        name for name in places if places[name] == name or (name in sample and not settings().listing_s)
    ]
    faults = {name: fault for name in needed if (fault := _why_unreadable(places[name]))}
    for name in sample:
        if name not in faults and Path(places[name]).is_file() and _is_false_gzip(places[name]):
            faults[name] = "is named .gz but is not packed"
    listed = FileList(tuple(files), here(), tuple(sample), bool(filled), bool(faults), kept(places))
    record("files", at=listed.at, count=len(files), sample=sample, faults=list(faults.items())[:100])
    if faults and settings().listing_s:
        _FAULTY_LISTS.append(listed.kept)
        if len(_FAULTY_LISTS) > _MOST_FAULTY_LISTS:  # the loop may be endless
            loops.stop()
    return listed


def _set_data_feed_desc(original: Any, native: Any, text: str) -> None:
    dataset, desc = dataset_of(native), text_format.Parse(text, data_feed_pb2.DataFeedDesc())
    command, output_prefix = desc.pipe_command or "cat", f"reader-{os.urandom(6).hex()}-"
    dataset.output_prefix = output_prefix
    reader = next((word for word in command.split()[::-1] if _is_source(word)), None)
    record(
        "dataset",
        at=dataset.files.at,
        files=dataset.files.kept,
        surroundings=kept_surroundings(),
        text=text,
        output_prefix=output_prefix,
        prefixes=sorted(dataset.prefixes),
        reader=reader and str(Path(reader).absolute()),
    )
    lines = -(-max(_BATCHES * desc.batch_size, _LEAST_LINES) // max(len(dataset.files.sample), 1))
    desc.pipe_command = shlex.join(
        ["bash", "-c", _KEEP_OUTPUT, "reader", f"{settings().folder}/{output_prefix}", str(lines), command]
    )
    original(native, text_format.MessageToString(desc))


def _is_source(word: str) -> bool:
    return word.endswith((".py", ".sh", ".awk", ".pl")) and os.path.isfile(word)  # noqa: PTH113 (it never raises)


def _set_prefix(original: Any, native: Any, present: bool) -> None:
    original(native, present)
    prefixes = dataset_of(native).prefixes
    (prefixes.add if present else prefixes.discard)(original.__name__.partition("_")[2])


def _unless_listing(original: Any, *given: Any) -> None:
    if not settings().listing_s:
        original(*given)


def _load(original: Any, native: Any) -> None:
    dataset = dataset_of(native)
    dataset.memory, dataset.memory_at = "loaded", here()
    dataset.in_memory.append(dataset.files)
    record("loaded", files=dataset.files.kept)
    if original.__name__ == "preload_into_memory":
        dataset.memory = "preloading"
        record("preload", dataset=dataset.name, at=here())
    _unless_listing(original, native)


def _wait_for_preload(original: Any, native: Any) -> None:
    _unless_listing(original, native)
    dataset = dataset_of(native)
    if dataset.memory == "preloading":
        dataset.memory = "loaded"
    record("preloaded", dataset=dataset.name)


def _release(original: Any, native: Any) -> None:
    dataset = dataset_of(native)
    dataset.memory, dataset.memory_at, dataset.in_memory, dataset.shuffled = "released", here(), [], False
    _unless_listing(original, native)


def _shuffle_globally(original: Any, native: Any, *given: Any) -> None:
    dataset_of(native).shuffled = True
    _unless_listing(original, native, *given)


HOOKS: dict[str, Any] = {
    "set_filelist": _set_filelist,
    "set_data_feed_desc": _set_data_feed_desc,
    **dict.fromkeys(_PREFIXES, _set_prefix),
    **dict.fromkeys(("load_into_memory", "preload_into_memory"), _load),
    "wait_preload_done": _wait_for_preload,
    "release_memory": _release,
    "global_shuffle": _shuffle_globally,
    **dict.fromkeys(("local_shuffle", "merge_by_lineid"), _unless_listing),
}
"""By the method of the native class that each goes around."""
