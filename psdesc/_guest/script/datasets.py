"""Cutting a script's datasets down to a sample, and keeping what their readers give.

Only the native side is told of the sample, so the script and Paddle's Python go on seeing the whole list.
"""

from __future__ import annotations

import os
import re
import shlex
import weakref
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from paddle.base.proto import data_feed_pb2

from psdesc._guest.script import loops
from psdesc._guest.script.journal import SETTINGS_VARIABLE, here, record, settings
from psdesc._guest.script.remote import local_path

_BATCHES, _LEAST_LINES = 16, 512
_ODD_FILES = 2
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


class SampledDataset:
    """What is known of one native dataset."""

    def __init__(self) -> None:
        self.files = self.sampled = 0
        self.prefixes: set[str] = set()
        self.loaded = False
        self.preloading = False
        self.name = os.urandom(6).hex()
        self.output_prefix = ""
        """How the names start of the files that keep what its reader gave."""
        self.at = here()


_DATASETS: weakref.WeakKeyDictionary[Any, SampledDataset] = weakref.WeakKeyDictionary()
"""A native dataset must be freed when the script lets go of it, since that can abort the trainer."""


def dataset_of(native: Any) -> SampledDataset:
    if native not in _DATASETS:
        _DATASETS[native] = SampledDataset()
    return _DATASETS[native]


def finish_preloads() -> None:
    """For a loop that is cut, whose next round would have waited for them."""
    for native, dataset in list(_DATASETS.items()):
        if dataset.preloading:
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


def _set_filelist(original: Any, native: Any, files: Any) -> None:
    original(native, files)  # which refuses what is no list of names
    dataset, sample = dataset_of(native), _sample(list(files))
    local = [local_path(file, reading=True) for file in sample]
    original(native, local)
    if any(files is known for known, _ in loops.SAMPLES) and (dataset.files, dataset.sampled) == (
        len(files),
        len(sample),
    ):
        return
    dataset.files, dataset.sampled, dataset.at = len(files), len(sample), here()
    # A script that goes through all these files itself, to count their lines say, gets the sample too.
    loops.SAMPLES[:] = [*loops.SAMPLES[-3:], (files, sample)]
    places = dict(zip(files, files)) if local == sample else dict(zip(sample, local))
    faults = {name: fault for name, place in places.items() if (fault := _why_unreadable(place))}
    for name, place in zip(sample, local):
        if name not in faults and Path(place).is_file() and _is_false_gzip(place):
            faults[name] = "is named .gz but is not packed"
    record("files", at=dataset.at, count=len(files), sample=sample, faults=list(faults.items())[:100])


def _set_data_feed_desc(original: Any, native: Any, text: str) -> None:
    dataset, desc = dataset_of(native), text_format.Parse(text, data_feed_pb2.DataFeedDesc())
    command, output_prefix = desc.pipe_command or "cat", f"reader-{os.urandom(6).hex()}-"
    dataset.output_prefix = output_prefix
    reader = next((word for word in command.split()[::-1] if _is_source(word)), None)
    record(
        "dataset",
        at=dataset.at,
        text=text,
        output_prefix=output_prefix,
        prefixes=sorted(dataset.prefixes),
        reader=reader and str(Path(reader).absolute()),
    )
    lines = -(-max(_BATCHES * desc.batch_size, _LEAST_LINES) // max(dataset.sampled, 1))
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


def _load_or_release(original: Any, native: Any) -> None:
    dataset_of(native).loaded = original.__name__ != "release_memory"
    original(native)


def _preload(original: Any, native: Any) -> None:
    dataset = dataset_of(native)
    dataset.loaded = dataset.preloading = True
    record("preload", dataset=dataset.name, at=here())
    original(native)


def _wait_for_preload(original: Any, native: Any) -> None:
    original(native)
    dataset_of(native).preloading = False
    record("preloaded", dataset=dataset_of(native).name)


HOOKS: dict[str, Any] = {
    "set_filelist": _set_filelist,
    "set_data_feed_desc": _set_data_feed_desc,
    **dict.fromkeys(_PREFIXES, _set_prefix),
    **dict.fromkeys(("load_into_memory", "release_memory"), _load_or_release),
    "preload_into_memory": _preload,
    "wait_preload_done": _wait_for_preload,
}
"""By the method of the native class that each goes around."""
