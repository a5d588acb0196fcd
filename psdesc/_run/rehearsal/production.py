"""A job on its production cluster, of which a rehearsal starts only a few roles.

A script may work out its shards or rates from the number of servers or trainers. So the job is not scaled
by rule: trainer 0 runs once more, is told the real counts, and shows what `minimize` builds for them.
"""

import time
from typing import NamedTuple

from psdesc._core.errors import InputError
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import counted
from psdesc._guest.live import Snapshot
from psdesc._run.live.job import LiveJob
from psdesc._run.live.rules import FAILS_IN_PRODUCTION
from psdesc._run.rehearsal.capture import Capture, of_another_cluster
from psdesc._run.rehearsal.launch import Launch, launched

MOST_REHEARSED = 2
"""Of each kind of role. With two, keys and files are shared out and trainers wait for each other."""


class Production(NamedTuple):
    """The counts that a job states. Where one is None, that of its launcher's line holds."""

    servers: int | None
    trainers: int | None
    timeout_s: float

    def capture(self, launch: Launch, captured: Capture) -> Capture:
        """What `launch` would have handed to Paddle there. Raises `InputError` if the script fails there."""
        given, line = launch.input, launch.line
        servers = self.servers or (line.servers if line else given.servers)
        trainers = self.trainers or (line.trainers if line else given.trainers)
        if (servers, trainers) == (given.servers, given.trainers) or not captured.descriptors:
            return captured
        alone = given._replace(servers=1, trainers=1, open_counts=(), shape=(servers, trainers))
        with launched(alone, time.monotonic() + self.timeout_s, lambda _: None, None) as again:
            if not (event := again.first("shaped")):
                raise _failure(again, f"{counted(servers, 'server')} and {counted(trainers, 'trainer')}")
            return of_another_cluster(captured, LiveJob(Snapshot(*event["snapshot"])), again)


def _failure(launch: Launch, cluster: str) -> InputError:
    fix = f"Trainer 0 must get through `minimize` alone when it is told of {cluster}."
    if error := launch.fatal_error(launch.trainers[0]):
        message = f"With {cluster}, the script raises {launch.without_logins(error['cause']).rstrip('.')}."
        return InputError(FAILS_IN_PRODUCTION.finding(message, launch.place(error["at"]), fix=fix))
    message = f"With {cluster}, the script did not get to the end of `minimize`."
    return InputError(CANNOT_RUN.finding(message, fix=fix))
