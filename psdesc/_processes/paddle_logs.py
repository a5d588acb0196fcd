"""The cause of a failure, from the logs of Paddle's processes."""

import re

_GLOG_PREFIX = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] ")
_COMPLAINT = re.compile(
    r"^[WEF]\d{4} |libprotobuf (ERROR|FATAL)|^\s*what\(\):|^error message: |^\w+Error: (?!`)|"
    r"not registered|init optimizer failed|is not defined|"
    r"corrupt|double free|^(free|malloc|realloc|munmap_chunk)\(\)|Assertion"
)
_NOISE = re.compile(r"Not connected to|Socket\{|Fail to wait EPOLLOUT|Connection refused")
_FRAME = re.compile(r"^\d+\s+(?:\S+ )?paddle::(?:\w+::)*?(\w+)(?:<[\w:, ]+>)?(::~?\w+)[(<]", re.MULTILINE)
_FATAL_SIGNAL = re.compile(r"FatalError: `(.+)` is detected")
_SOURCE_FILE = re.compile(r" ?\(at \S+\)|\[libprotobuf \w+ \S+\] |^what\(\): +|^error message: ")
_MOST_COMPLAINTS = 3
_LONGEST = 240


def complaints(log: str) -> list[str]:
    """Oldest first, without time stamps and source files."""
    lines = (line for line in log.splitlines() if _COMPLAINT.search(line) and not _NOISE.search(line))
    tidied = (
        _SOURCE_FILE.sub("", _GLOG_PREFIX.sub("", line.strip()))[:_LONGEST].strip(" .:") for line in lines
    )
    return [line for line in dict.fromkeys(tidied) if line]


def is_dying(log: str) -> bool:
    return bool(_FATAL_SIGNAL.search(log))


def cause_in(log: str) -> str | None:
    """The first complaints, since later ones mostly follow from them, and where a fatal signal struck."""
    said = complaints(log)[:_MOST_COMPLAINTS]
    parts = [f'Paddle logged "{"; ".join(said)}"'] if said else []
    if fatal := _FATAL_SIGNAL.search(log):
        frames = _FRAME.findall(log[: fatal.start()])
        parts.insert(0, fatal[1].lower() + (f" in `{''.join(frames[-1])}`" if frames else ""))
    return ", after ".join(parts) or None
