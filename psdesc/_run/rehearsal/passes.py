"""The file lists of a launch, and the passes and trainers that get no example from them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from psdesc._core.findings import Finding, Severity
from psdesc._core.wording import counted, listed, sentence
from psdesc._model.reader_failures import RUN_IT_ALONE
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import Event, Launch

_NO_EXAMPLE = "The pass at line {line} gets no example"
_OF_THE_MEMORY = {
    "empty": (
        "this `InMemoryDataset` is not loaded",
        "Call `load_into_memory()` after `set_filelist`, and before the pass.",
    ),
    "released": (
        "it follows this `release_memory`, with no load between. A later one can abort the trainer",
        "Move `release_memory()` out of the loop, or call `load_into_memory()` before each pass.",
    ),
    "preloading": (
        "it starts while this `preload_into_memory` is still at work",
        "Call `wait_preload_done()` before the pass.",
    ),
}


def list_findings(launch: Launch) -> Iterator[Finding]:
    """Of the files that cannot be read: one for each line that lists any."""
    by_line: dict[str, list[Event]] = {}
    for event in launch.all("files"):
        if event["faults"]:
            by_line.setdefault(str(event["at"]), []).append(event)
    for events in by_line.values():
        faults = {name: fault for event in events for name, fault in event["faults"]}
        name, fault = next(iter(sorted(faults.items(), key=lambda item: item[1] == "is a folder")))
        others = [other for other in faults if other != name]
        more = f" Nor does it from {listed(others)}." if others else ""
        message = f"The dataset's file `{name}` {fault}, so Paddle gets no example from it.{more}"
        finding = rules.NO_DATA.finding(message, launch.place(events[0]["at"]), fix="Check the file list.")
        # The other files of the list still train.
        harmless = fault == "is a folder" and all(len(each["faults"]) < each["count"] for each in events)
        yield replace(finding, severity="warning") if harmless else finding


def empty_pass_findings(launch: Launch) -> Iterator[Finding]:
    """Each cause once for each line. They go by the script's calls, so never by timing."""
    found: dict[object, Finding] = {}
    passes = _passes(launch)
    for number, shares in enumerate(passes, 1):
        wrong_order = [finding for share in shares if (finding := _of_the_order(launch, share))]
        for finding in wrong_order or _of_the_files(launch, shares, f"Pass {number} of {len(passes)}"):
            found.setdefault((finding.rule, finding.severity, finding.line), finding)
    return iter(found.values())


def _passes(launch: Launch) -> list[list[Event]]:
    """For each pass, the share of each trainer that got to it."""
    passes: dict[tuple[str, int], list[Event]] = {}
    for role in launch.trainers:
        times: Counter[str] = Counter()
        ended = launch.all("pass", role)
        for feeding in launch.all("feeding", role):
            times[line := str(feeding["at"])] += 1
            own = [event for event in ended if event["at"] == feeding["at"]][times[line] - 1 :]
            is_all_there = feeding["all_sampled"] and not feeding["has_faults"]
            no_batch = bool(own) and own[0].get("losses") == [] and is_all_there
            passes.setdefault((line, times[line]), []).append({**feeding, "no_batch": no_batch})
    return list(passes.values())


def _of_the_order(launch: Launch, share: Event) -> Finding | None:
    start = _NO_EXAMPLE.format(line=launch.place(share["at"]).line)
    if share["memory"] in _OF_THE_MEMORY:
        cause, fix = _OF_THE_MEMORY[share["memory"]]
        at = share["at"] if share["memory"] == "empty" else share["memory_at"]
        return rules.CALL_ORDER.finding(f"{start}: {cause}.", launch.place(at), fix=fix)
    if not share["unloaded_list"]:
        return None
    fix = "Call `set_filelist` first, and then `load_into_memory()`."
    if not share["files"]:
        message = f"{start}: this `load_into_memory` ran before `set_filelist` gave the dataset its files."
        return rules.CALL_ORDER.finding(message, launch.place(share["memory_at"]), fix=fix)
    if launch.first("loaded", share["role"], files=share["unloaded_list"]):
        return None
    message = (
        "No `load_into_memory` follows this `set_filelist`, so the pass runs on the earlier files again."
    )
    # A loop that was cut might have loaded it in its next round.
    severity: Severity | None = (
        "warning" if launch.first("cut", planned=None) or launch.first("stopped") else None
    )
    return rules.CALL_ORDER.finding(message, launch.place(share["unloaded_at"]), fix=fix, severity=severity)


def _of_the_files(launch: Launch, shares: list[Event], name: str) -> Iterator[Finding]:
    empty = [share for share in shares if not share["has_bytes"] or share["no_batch"]]
    if not empty:
        return
    first, at = empty[0], launch.place(empty[0]["files_at"])
    if len(empty) < len(shares):
        if first["shuffled"] and not first["no_batch"]:
            return
        roles, files = listed((share["role"] for share in empty), quote=""), sum(s["files"] for s in shares)
        if first["files"]:
            cause, fix = "its files are empty, or the reader prints nothing for them", RUN_IT_ALONE
        elif files < len(shares):
            cause = f"there are fewer files ({files}) than trainers ({len(shares)})"
            fix = f"Split the data into at least {counted(len(shares), 'file')}, or use fewer trainers."
        else:
            cause, fix = "its share of the files is empty", "Share them out with `fleet.util.get_file_shard`."
        verb = "gets" if len(empty) == 1 else "get"
        yield rules.NO_DATA.finding(
            f"{sentence(roles)} {verb} no example: {cause}.", at, fix=fix, severity="warning"
        )
    elif len(shares) == len(launch.trainers) or (launch.ending and launch.ending.how == "finished"):
        if not any(share["files"] for share in shares):
            cause = "the dataset has no files"
            fix = "Check the path or the pattern that lists the files, and call `set_filelist`."
        elif any(share["has_bytes"] for share in shares):
            cause, fix = "the reader prints nothing for its files", RUN_IT_ALONE
        else:
            cause, fix = "its files are empty", "Check the job that writes them."
        # A sample of remote data need not cover every pass.
        of_a_sample = (
            launch.first("remote", mapped=True)
            and launch.first("feeding", has_bytes=True)
            and not first["files"]
        )
        message = f"{name} gets no example, and Paddle goes on: {cause}."
        yield rules.NO_DATA.finding(message, at, fix=fix, severity="note" if of_a_sample else None)
