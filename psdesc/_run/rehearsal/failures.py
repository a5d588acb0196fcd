"""Why a launch did not get to its end: the first process to fail or to stall, and the fix."""

import errno
import re
import signal
from typing import NamedTuple

from psdesc._core.findings import Finding, Location, Rule
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import listed, sentence
from psdesc._model.program_desc import TURN_PIR_OFF
from psdesc._model.rules import NO_JOB
from psdesc._processes.paddle_logs import PULL_FAILED, cause_in, cause_line, is_dying
from psdesc._processes.supervisor import how_it_ended, last_log_line
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import Event, Launch
from psdesc._run.rehearsal.remedies.exceptions import fix_for, way_round

_MAKE_A_JOB = (
    "In every role, call `fleet.init()`, set `strategy.a_sync = True`, and minimize the loss with the "
    "optimizer that `fleet.distributed_optimizer(optimizer, strategy)` returns."
)
_SEE_LOGS = "`--logs DIR` keeps what each role printed."
_NOT_WRITABLE = (
    "A rehearsal cannot write there. Leave the kernel's settings out of the command; for a folder of another "
    "user's, rehearse as its owner or as root."
)
_NEED_A_WORKER = ("train_from_dataset", "infer_from_dataset", "Executor.run", "stop_worker", "shrink")
_NOT_FOUND = (126, 127)


class _Known(NamedTuple):
    pattern: str
    rule: Rule
    fix: str


_KNOWN = (
    _Known(
        r"No module named '?paddle'?$", CANNOT_RUN, "Give the interpreter that has Paddle 2.6.2 or 3.0.0."
    ),
    _Known(r"can't open file", CANNOT_RUN, "Check the command, and the folder that it is run from."),
    _Known(r"Read-only file system|^sysctl: permission denied", CANNOT_RUN, _NOT_WRITABLE),
    _Known(r"suitable runtime handler|_runtime_handle", NO_JOB, _MAKE_A_JOB),
    _Known(
        r"'NoneType' .* '_(is|worker|server)_",
        rules.CALL_ORDER,
        "Call `fleet.init()` before anything else of fleet's.",
    ),
    _Known(
        r"static (graph )?mode|dynamic graph|enable_static",
        rules.CALL_ORDER,
        "Call `paddle.enable_static()` first.",
    ),
    _Known(r"\bpir\b|clone\(\): incompatible|\bValue\b.*Variable", rules.FAILED, TURN_PIR_OFF),
    _Known(r"'PSGPU'", rules.FAILED, "gpubox mode needs a build of Paddle with `WITH_HETERPS`."),
)


def refusal(launch: Launch) -> Finding:
    """Why the command cannot be rehearsed at all."""
    if event := launch.first("unstarted"):
        return CANNOT_RUN.finding(f"Cannot start `{launch.input.command[0]}`: {event['cause']}.")
    if event := launch.first("paddle", has_servers=False):
        message = f"This build of Paddle {event['version']} has no parameter server."
        return CANNOT_RUN.finding(message, fix="Use 2.6.2 or 3.0.0. No later CPU wheel can run the job.")
    fix = "Let the command keep PYTHONPATH, and start Python without `-E`, `-I` and `-S`."
    return CANNOT_RUN.finding("The command starts Python in a way that psdesc cannot follow.", fix=fix)


def failure(launch: Launch, role: str) -> Finding:
    error, ended, name = launch.fatal_error(role), launch.first("ended", role), sentence(role)
    call = next(iter(launch.fatal_calls(role)), None) or (launch.open_call(role) or {}).get("name")
    at = launch.place((error or launch.open_call(role) or {}).get("at"))
    during = f" in `{call}`" if call else ""
    if error and "SystemExit" in error["classes"]:  # the script has said why
        cause = last_log_line(launch.log(role)) or error["cause"]
        message = f"{name} exited with an error: {cause.rstrip('.')}."
    elif error:
        cause, message = error["cause"], f"{name} raised{during}: {error['cause']}."
    elif ended and ended["code"] == 0 and (launch.first("exit", role) or not launch.first("paddle", role)):
        return unserved(launch, role)
    else:
        log, code = launch.log(role), ended["code"] if ended else 0
        cause = (cause_in(log) if launch.first("paddle", role) else None) or cause_line(log) or ""
        message = f"{name} {_how(code)}{during}{f': {cause}' if cause else ''}".rstrip(".") + "."
        if code in _NOT_FOUND:
            return CANNOT_RUN.finding(message, fix="Check the command.")
    message = launch.without_logins(message)
    if error and error["errno"] in (errno.EOVERFLOW, errno.EROFS):
        return CANNOT_RUN.finding(message, at, fix=_NOT_WRITABLE)
    if missed := _missed_call(launch, role, call):
        return missed[0].finding(message, at, fix=missed[1])
    if fix := way_round(cause, error, call):
        return rules.FAILED.finding(message, at, fix=fix)
    if known := next((each for each in _KNOWN if re.search(each.pattern, cause)), None):
        return known.rule.finding(message, at, fix=known.fix)
    if error and (fix := fix_for(launch, error)):
        return rules.FAILED.finding(message, at, fix=fix)
    fix = f"Start from this line. {_SEE_LOGS}" if at.line else _SEE_LOGS
    return rules.FAILED.finding(message, at, fix=fix)


def _how(code: int) -> str:
    """A shell exits with 128 more than the signal that killed its command."""
    if code - 128 in set(signal.Signals):
        return how_it_ended(128 - code)
    return how_it_ended(code) if code else "died"


def _missed_call(launch: Launch, role: str, call: str | None) -> tuple[Rule, str] | None:
    def made(name: str) -> Event | None:
        return launch.first("call", role, name=name)

    if not launch.first("job", role) and made("Optimizer.minimize") and call != "Optimizer.minimize":
        return (NO_JOB, _MAKE_A_JOB) if call in _NEED_A_WORKER else None
    if call == "run_server" and not made("init_server"):
        return rules.CALL_ORDER, "Call `fleet.init_server()` before `fleet.run_server()`."
    if call in ("init_server", "run_server") and role in launch.trainers:
        return rules.CALL_ORDER, "Call it only where `fleet.is_server()`."
    if call in ("init_worker", *_NEED_A_WORKER) and role in launch.servers:
        return (
            rules.CALL_ORDER,
            "Call it only where `fleet.is_worker()`, and end a server after `run_server`.",
        )
    if launch.first("call", role, unstarted=True):
        return rules.CALL_ORDER, "Run the startup program before `fleet.init_worker()`."
    needs_worker = call in _NEED_A_WORKER or (call or "").startswith(
        ("save_", "load_m", "load_o", "load_inf")
    )
    if needs_worker and launch.first("job", role) and not made("init_worker"):
        return rules.CALL_ORDER, f"Call `fleet.init_worker()` before `{call}`."
    if needs_worker and call != "stop_worker" and made("stop_worker"):
        return rules.CALL_ORDER, "Call `fleet.stop_worker()` last: it closes the connection to the servers."
    return None


def unserved(launch: Launch, role: str) -> Finding:
    """The role's script ended well, and too early."""
    last = launch.all("call", role)[-1:]
    at = launch.place(last[0]["at"] if last else None)
    if not launch.first("job", role):
        return NO_JOB.finding(
            f"{sentence(role)} ended without making a parameter-server job.", at, fix=_MAKE_A_JOB
        )
    fix = "Where `fleet.is_server()`, call `fleet.init_server()` and then `fleet.run_server()`."
    return rules.CALL_ORDER.finding(f"{sentence(role)} ended without calling `run_server`.", at, fix=fix)


def stall(launch: Launch) -> Finding:
    """Of a launch in which nothing happens any more."""
    running = [role for role in (*launch.trainers, *launch.servers) if not launch.first("ended", role)]
    if frozen := next((role for role in running if is_dying(launch.log(role))), None):
        return failure(launch, frozen)
    calls = {role: launch.open_call(role) for role in running}
    role = next((role for role in running if role in launch.servers and not _serves(calls[role])), None)
    if role and launch.first("job", role):
        fix = "Where `fleet.is_server()`, call `fleet.init_server()` and `fleet.run_server()`, and no more."
        return rules.CALL_ORDER.finding(f"{sentence(role)} never serves.", _place(launch, role), fix=fix)
    role = next((role for role in running if calls[role] and not _serves(calls[role])), running[0])
    call = (calls[role] or {}).get("name")
    others = [
        f"{other} {_doing(calls[other]) if other in calls else 'has ended'}"
        for other in launch.trainers
        if other != role
    ]
    said = cause_in(launch.log(role))
    message = f"The launch stalls: {listed([f'{role} {_doing(calls[role])}', *others], quote='')}."
    fix = "Every trainer must make the same calls of fleet's, saves and barriers too, in the same order."
    if not call:
        fix = f"This line was its last call of fleet's. See what it waits for after that. {_SEE_LOGS}"
    rule, fix = _missed_call(launch, role, call) or (rules.HANG, fix)
    if PULL_FAILED.is_in(launch.log(role)):
        said, fix = PULL_FAILED.meaning, "Check that the servers and the trainers build the same model."
    message += f" {sentence(said)}." if said else ""
    return rule.finding(launch.without_logins(message), _place(launch, role), fix=fix)


def _serves(call: Event | None) -> bool:
    return bool(call and call["name"] == "run_server")


def _doing(call: Event | None) -> str:
    return f"waits in `{call['name']}`" if call else "waits in code of its own"


def _place(launch: Launch, role: str) -> Location:
    return launch.place(next((call["at"] for call in reversed(launch.all("call", role))), None))
