import sys

from psdesc._base.errors import cannot_run
from psdesc._live.job import LiveJob
from psdesc._live.one_ps import OnePsJob
from psdesc._live.pslib import PSLIB_MODULE, PslibJob
from psdesc._program.live import fleet_runtime


def current_job() -> LiveJob:
    """Raises `CannotRunError` unless this process is between `minimize` and the start of its role."""
    pslib = getattr(sys.modules.get(PSLIB_MODULE), "fleet", None)
    job: LiveJob
    if runtime := fleet_runtime():
        job = OnePsJob(runtime)
    elif pslib is not None and pslib._opt_info:
        job = PslibJob(pslib)
    else:
        raise cannot_run(
            "There is no parameter-server job in this process.",
            fix="Call `attach` after `fleet.distributed_optimizer(optimizer, strategy).minimize(loss)`, with "
            "`strategy.a_sync` set, in a process that has a role.",
        )
    if job.started:
        raise cannot_run(
            "This role has already started on Paddle's descriptors.",
            fix="Call `attach` before `fleet.init_server()` and `fleet.init_worker()`.",
        )
    return job
