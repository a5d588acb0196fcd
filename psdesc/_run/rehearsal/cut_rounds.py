"""The rounds that a rehearsal cuts, gone through in a second launch that only lists their files.

It trains, reads and saves nothing, so a round takes a moment, and it has a throw-away layer of its own.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from psdesc._core.findings import Finding, Severity
from psdesc._core.wording import counted
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.ending import preload_finding, unawaited_preload
from psdesc._run.rehearsal.launch import FIRST_TRAINER, Event, Launch, OnPhase, launched


def has_unlisted_rounds(launch: Launch) -> bool:
    """Whether a loop was cut, and the script's file lists change from round to round."""
    if not launch.ending or launch.ending.how not in ("finished", "stopped"):
        return False
    lists: dict[tuple[str, str], set[int]] = {}
    for feeding in launch.all("feeding"):
        lists.setdefault((feeding["role"], str(feeding["stack"])), set()).add(feeding["names"])
    may_change = any(len(each) > 1 or launch.input.rounds == 1 for each in lists.values())
    return bool(launch.first("cut") or launch.first("stopped")) and (
        may_change or bool(launch.first("preload"))
    )


@contextlib.contextmanager
def listing_launch(launch: Launch, timeout_s: float, on_phase: OnPhase | None) -> Iterator[Launch | None]:
    """None where there is no need. Without isolation, a script might delete old saves for ones not made."""
    if not has_unlisted_rounds(launch) or not launch.first("isolated", refusal=None):
        yield None
        return
    if on_phase:
        on_phase("data", "listing the files of the rounds that were cut")
    deadline = time.monotonic() + timeout_s
    with launched(launch.input._replace(only_lists=True), deadline, lambda _: None, None) as listing:
        yield listing


def listing_findings(listing: Launch) -> Iterator[Finding]:
    """Of how it ended. Its lists and passes are judged like those of any launch."""
    assert listing.ending
    how, role = listing.ending
    if how == "finished":
        preloads = (unawaited_preload(listing, trainer) for trainer in listing.trainers)
        if preload := next(filter(None, preloads), None):
            yield preload_finding(listing, preload)
        return
    passes = counted(len(listing.all("feeding", FIRST_TRAINER)), "pass")
    done = f"The file lists of the first {passes} were checked"
    error = listing.fatal_error(role) if role else None
    if error and _misses_data(listing, error):
        message = f"In a round that was cut, the script finds no `{error['filename']}`, and raises."
        yield rules.NO_DATA.finding(message, listing.place(error["at"]), fix="Check that round's data.")
    elif error:
        message = f"{done}. Then the script, run without training, raised {error['cause']}."
        # A metric of no examples may divide by 0.
        severity: Severity = "note" if "ArithmeticError" in error["classes"] else "warning"
        fix = "If that would happen with training too, mend it. More `--rounds` would tell."
        at = listing.place(error["at"])
        yield rules.CUT.finding(listing.without_logins(message), at, fix=fix, severity=severity)
    else:
        last = listing.first("stopped") or {}
        message = f"{done}, and no more: the loop goes on for too long, or waits for data."
        yield rules.CUT.finding(message, listing.place(last.get("at")))


def _misses_data(listing: Launch, error: Event) -> bool:
    """Whether it is about a path like those of the listed files, and so none that training would write."""
    if "FileNotFoundError" not in error["classes"] or not isinstance(error["filename"], str):
        return False

    def shape(path: str) -> Path:
        return Path(re.sub(r"\d+", "0", os.path.normpath(path)))

    missing = shape(error["filename"])
    return any(shape(name).is_relative_to(missing) for e in listing.all("files") for name in e["sample"])
