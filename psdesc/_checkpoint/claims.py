"""One writer at a time for a place on any storage.

Remote storage has no locks. There a writer leaves a claim, looks for others' claims, and gives way if it
finds one. Of two that start together, at least one sees the other.
"""

import contextlib
import json
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import CannotRunError, cannot_run
from psdesc._core.folders import one_writer

_RENEWED_S, _EXPIRES_S = 30, 300
_ATTEMPTS = 3


@contextlib.contextmanager
def sole_use(place: StoredPath, claims: StoredPath) -> Iterator[Callable[[], None]]:
    """Holds `place`, by files whose names start as that of `claims` does.

    A second local writer waits, and a second remote one is refused. Call what this gives before the last
    step: it raises `CannotRunError` if another writer has taken over.
    """
    if place.is_local:
        with one_writer([Path(claims.path)]):
            yield lambda: None
        return
    own = claims.beside(f"{claims.name}-{os.urandom(6).hex()}")
    done, writing = threading.Event(), threading.Lock()

    def renew() -> None:
        while not done.wait(_RENEWED_S):
            with writing, contextlib.suppress(CannotRunError):
                if own.exists():
                    _write(own)

    def require_held() -> None:
        with writing:
            if not own.read_json():
                raise cannot_run("Another run has taken this place over.", place.at(), fix="Let it finish.")

    renewing = threading.Thread(target=renew, daemon=True)
    try:
        _take(place, claims, own)
        renewing.start()
        yield require_held
    finally:
        done.set()
        if renewing.is_alive():
            renewing.join()
        with contextlib.suppress(CannotRunError):
            own.remove()


def _write(claim: StoredPath) -> None:
    me = psutil.Process()
    facts = {"host": socket.gethostname(), "pid": me.pid, "started": me.create_time(), "renewed": time.time()}
    claim.write_bytes(json.dumps(facts).encode())


def _take(place: StoredPath, claims: StoredPath, own: StoredPath) -> None:
    for attempt in range(_ATTEMPTS):
        time.sleep(random.random() * attempt)
        _write(own)
        names = [name for name in claims.parent.entries() if name.startswith(f"{claims.name}-")]
        others = [claims.beside(name) for name in names if name != own.name]
        if not (rival := next(filter(None, map(_holder, others)), None)):
            for other in others:
                other.remove()
            return
        own.remove()
    fix = f"Let it finish. The claim of a run that died elsewhere expires in {_EXPIRES_S // 60} minutes."
    raise cannot_run(f"Another run is writing here: {rival}.", place.at(), fix=fix)


def _holder(claim: StoredPath) -> str | None:
    """Who holds it, unless that process is gone. One that is half written is looked at once more."""
    if not (facts := claim.read_json()):
        time.sleep(1)
        facts = claim.read_json()
    if not facts or not {"host", "pid", "started", "renewed"} <= facts.keys():
        return None
    alive = time.time() - facts["renewed"] < _EXPIRES_S
    if facts["host"] == socket.gethostname():
        try:
            process = psutil.Process(facts["pid"])
            alive = abs(process.create_time() - facts["started"]) < 1 and process.status() != "zombie"
        except psutil.NoSuchProcess:
            alive = False
    return f"process {facts['pid']} on {facts['host']}" if alive else None
