"""What the lines in the log of a Paddle process, or of its reader, mean."""

import re
from typing import NamedTuple

from psdesc._core.logins import output_without_logins


class LogLine(NamedTuple):
    """A line that tells of a failure, which no exception and no exit code need follow."""

    pattern: str
    meaning: str
    fix: str | None = None

    def is_in(self, log: str) -> bool:
        return bool(re.search(self.pattern, log))


PULL_FAILED = LogLine(
    r"pull sparse failed",
    "a sparse pull failed, after which Paddle sleeps for 300 s",
    "Give the server's and the worker's descriptor the same sparse tables.",
)
LOAD_REFUSED = LogLine(
    r"load model from path.*failed",
    "a load was refused, which Paddle only logs",
    "The checkpoint must have every table, each with `shard_num` files.",
)
SAVE_REFUSED = LogLine(r"save model failed", "a save was refused, which Paddle only logs")
FATAL_SIGNAL = LogLine(r"FatalError: `(.+)` is detected", "a fatal signal")
# These are glibc's. Paddle's handler of the abort allocates, and so can wait for ever for the heap's lock.
HEAP_CORRUPT = LogLine(
    r"\b(?:free|malloc|malloc_consolidate|realloc|munmap_chunk|mremap_chunk)\(\): \w|"
    r"double free or corruption|corrupted (?:size vs|double-linked list)|malloc\.c:\d+.*[Aa]ssertion",
    "heap corruption",
)

_COMPLAINT = re.compile(
    r"^[WEF]\d{4} |libprotobuf (ERROR|FATAL)|^\s*what\(\):|^error message: |^\w+Error: (?!`)|"
    rf"not registered|init optimizer failed|is not defined|corrupt|Assertion|{HEAP_CORRUPT.pattern}"
)
_NOISE = re.compile(r"Not connected to|Socket\{|Fail to wait EPOLLOUT|Connection refused")
_GLOG_PREFIX = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] ")
_FRAME = re.compile(r"^\d+\s+(?:\S+ )?paddle::(?:\w+::)*?(\w+)(?:<[\w:, ]+>)?(::~?\w+)[(<]", re.MULTILINE)
_SOURCE_FILE = re.compile(r" ?\(at \S+\)|\[libprotobuf \w+ \S+\] |^what\(\): +|^error message: ")
_MOST_COMPLAINTS = 3
_LONGEST = 240
_EXCEPTION = re.compile(r'^ +File ".*", line \d+.*\n(?:[ \t].*\n)*([A-Za-z_][\w.]*(?::.*)?)$', re.MULTILINE)
_FAILURE = re.compile(
    r"not found|No such file|Permission denied|can(?:no|')t (?:open|execute)|bad interpreter|"
    r"Segmentation fault|Killed|unexpected end of file|\b(?:error|fatal)\b|\w(?:Error|Exception)\b",
    re.IGNORECASE,
)
_CHATTER = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING)\b|Warning: |^[IW]\d{4} ")


def complaints(log: str) -> list[str]:
    """Oldest first, without time stamps, source files and logins."""
    lines = (line for line in log.splitlines() if _COMPLAINT.search(line) and not _NOISE.search(line))
    tidied = dict.fromkeys(_SOURCE_FILE.sub("", _GLOG_PREFIX.sub("", line.strip())) for line in lines)
    clipped = (output_without_logins(line)[:_LONGEST].strip(" .:") for line in tidied)
    return [line for line in dict.fromkeys(clipped) if line]


def is_dying(log: str) -> bool:
    """Whether the process has crashed, though it may never exit."""
    return FATAL_SIGNAL.is_in(log) or HEAP_CORRUPT.is_in(log)


def cause_in(log: str) -> str | None:
    """The first complaints, since later ones mostly follow from them, and where a fatal signal struck."""
    parts = []
    if fatal := re.search(FATAL_SIGNAL.pattern, log):
        frames = _FRAME.findall(log[: fatal.start()])
        parts.append(fatal[1].lower() + (f" in `{''.join(frames[-1])}`" if frames else ""))
    elif HEAP_CORRUPT.is_in(log):
        parts.append(HEAP_CORRUPT.meaning)
    if said := complaints(log)[:_MOST_COMPLAINTS]:
        parts.append(f'Paddle logged "{"; ".join(said)}"')
    return ", after ".join(parts) or None


def cause_line(log: str) -> str | None:
    """The line that says why a command failed. Advice, logging and a broken pipe often come after it."""
    raised = [line for line in _EXCEPTION.findall(log) if not line.startswith("BrokenPipeError")]
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    failures = [line for line in lines if _FAILURE.search(line) and not _CHATTER.search(line)]
    found = raised[-1:] or failures[:1] or lines[-1:]
    return output_without_logins(found[0])[:_LONGEST].strip() if found else None
