"""Whether a trainer waits for its servers. `init_worker` fails at once on one that does not listen yet."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from psdesc._guest.isolation import listening_ports
from psdesc._guest.script.journal import here, record, wait

_LAG_S = 10
"""How far a server may lag behind by chance. It is shorter than a stall."""
_PROBED: set[object] = set()


def _note_probe(event: str, arguments: Any) -> None:
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        _PROBED.update(arguments[1][1:2])


def wait_for(endpoints: Sequence[str]) -> None:
    """In place of a trainer that has not, so that the verdict does not hang on which role started first."""
    ports = {int(endpoint.rpartition(":")[2]) for endpoint in endpoints}
    if ports <= _PROBED:
        return
    record("unawaited", at=here())
    wait(_LAG_S, until=lambda: ports <= listening_ports())


def install() -> None:
    sys.addaudithook(_note_probe)
