"""The findings of a launch, with causes before what they caused."""

from collections.abc import Iterator

from psdesc._core.findings import Finding, has_error
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import listed
from psdesc._processes.paddle_logs import is_dying
from psdesc._run.rehearsal import failures, rules
from psdesc._run.rehearsal.capture import Capture
from psdesc._run.rehearsal.collectives import call_of_only_some, gloo_findings
from psdesc._run.rehearsal.ending import aborted_by_preload, exit_findings
from psdesc._run.rehearsal.inference import inference_findings, only_infers
from psdesc._run.rehearsal.launch import Launch
from psdesc._run.rehearsal.training import has_trained, learning_findings

_READ_DATA = ("train_from_dataset", "infer_from_dataset", "load_into_memory", "wait_preload_done")
_MAP_IT = "Give it a local sample with `--map PREFIX=LOCAL` (in a job, `map`)."


def launch_findings(
    launch: Launch, captured: Capture | None, data: list[Finding], checkpoints: list[Finding]
) -> list[Finding]:
    assert launch.ending
    if launch.ending.how == "refused":
        return [launch.line_refusal or failures.refusal(launch)]
    found = [*data, *checkpoints]
    if not _load_killed_a_server(launch, checkpoints):
        found += _of_the_ending(launch, captured, has_error(data), has_error(checkpoints))
    lacking = [event for event in launch.all("remote", lacking=True) if _stays_lacking(launch, event["path"])]
    if lacking and has_error(found) and not _is_sure(launch, found):
        first = next(finding for finding in found if finding.severity == "error")
        paths = listed(dict.fromkeys(event["path"] for event in lacking))
        message = f"The script needs {paths}, which is out of reach. It led to this: {first.message}"
        found = [CANNOT_RUN.finding(message, launch.place(lacking[0]["at"]), fix=_MAP_IT)]
    return [*found, *_notes(launch)]


def _load_killed_a_server(launch: Launch, checkpoints: list[Finding]) -> bool:
    """The trainer's call returns all the same, so it may be anywhere by the time that the death shows."""
    died = (launch.open_call(server) and is_dying(launch.log(server)) for server in launch.servers)
    return any(finding.rule == rules.LOAD.id for finding in checkpoints) and any(died)


def _stays_lacking(launch: Launch, path: str) -> bool:
    """A script may look for what it is about to write."""
    return not launch.first("remote", path=path, lacking=False)


def _is_sure(launch: Launch, found: list[Finding]) -> bool:
    """Whether the errors are of kinds that no missing remote file explains."""
    errors = [finding for finding in found if finding.severity == "error"]
    slips = ("NameError", "SyntaxError", "UnboundLocalError", "AttributeError", "ImportError")
    if any(kind in event["classes"] for event in launch.all("error", call=None) for kind in slips):
        return True
    maybe = (rules.FAILED, rules.HANG, rules.NO_DATA, rules.LOAD, CANNOT_RUN)
    return any(finding.rule not in [rule.id for rule in maybe] for finding in errors)


def _of_the_ending(
    launch: Launch, captured: Capture | None, bad_data: bool, bad_load: bool
) -> Iterator[Finding]:
    assert launch.ending
    how, role = launch.ending
    polling = next((trainer for trainer in launch.trainers if trainer in launch.polling()), None)
    if how == "failed" and role:
        calls = [(launch.open_call(each) or {}).get("name", "") for each in (role, *launch.trainers)]
        calls += launch.fatal_calls(role)
        of_data = bad_data and any(call in _READ_DATA for call in calls)
        of_load = bad_load and any(call.startswith(("load_", "init_server")) for call in calls)
        if not (of_data or of_load):
            yield (
                aborted_by_preload(launch, role)
                or call_of_only_some(launch)
                or failures.failure(launch, role)
            )
    elif how == "deadline":
        busy = listed((each for each in launch.trainers if not launch.first("ended", each)), quote="")
        yield CANNOT_RUN.finding(f"The time ran out with {busy} still at work.", fix="Raise `--timeout`.")
    elif how == "idle" and not polling:
        yield call_of_only_some(launch) or failures.stall(launch)
    elif polling and not has_trained(launch) and not only_infers(launch):
        at = launch.place(launch.all("sleep", polling)[-1]["at"])
        yield CANNOT_RUN.finding("The script waits here for data that does not come.", at, fix=_MAP_IT)
    elif captured is None:
        yield from () if launch.first("job") else [failures.unserved(launch, launch.trainers[0])]
    else:
        if only_infers(launch):
            yield from () if bad_load else inference_findings(launch, captured)
        elif not bad_data:
            yield from learning_findings(launch, captured)
        if how != "finished":
            last = launch.all("sleep", polling)[-1] if polling else launch.all("stopped")[0]
            message = "This loop could not be cut short, so the code after it was not reached."
            yield rules.CUT.finding(message, launch.place(last["at"]), severity="warning")
        else:
            yield from gloo_findings(launch)
            yield from exit_findings(launch)


def _notes(launch: Launch) -> Iterator[Finding]:
    if (isolated := launch.first("isolated")) and isolated["refusal"]:
        yield rules.UNISOLATED.finding(f"What the script did to files is real: {isolated['refusal']}.")
    if unawaited := launch.first("unawaited"):
        yield rules.NO_BARRIER.finding(
            "This call fails if a server does not listen yet, and nothing before it waits for them.",
            launch.place(unawaited["at"]),
            fix="First connect to each of `fleet.server_endpoints()`, again and again until it answers.",
        )
    if unmapped := launch.all("remote", mapped=False):
        message = f"The script tried to reach {listed(dict.fromkeys(event['path'] for event in unmapped))}."
        yield rules.REMOTE.finding(message, launch.place(unmapped[0]["at"]), fix=_MAP_IT)
    for cut in {str(event["at"]): event for event in reversed(launch.all("cut"))}.values():
        planned = f" of its {cut['planned']:,}" if cut["planned"] else ""
        yield rules.CUT.finding(
            f"This loop ran for {cut['rounds']}{planned} rounds.", launch.place(cut["at"])
        )
