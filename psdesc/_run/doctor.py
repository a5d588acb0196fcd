"""`doctor`: the engine's collectives alone, to tell a broken machine from a broken descriptor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

from psdesc._core.arguments import Device, require_choice, timeout_of
from psdesc._core.catalog.accessors import DENSE_ACCESSORS
from psdesc._core.catalog.tables import BRPC_SERVICE, default_table_class
from psdesc._core.findings import Finding, Report
from psdesc._core.schema.messages import new_message
from psdesc._job.descriptors.document import Document
from psdesc._processes.supervisor import ClusterError
from psdesc._run.rules import MACHINE
from psdesc._run.torch_engine.run import ClusterConfig, ServerConfig, one_launcher, run_cluster

_PROCESSES, _RANKS = 2, 4
_HEIGHT, _WIDTH = 20_000, 1024


def doctor(*, device: Device = "auto", timeout: float | None = None) -> Report:
    """Test this machine's devices and transports on known values, with no descriptor of the user's.

    `timeout` is in seconds. A check that fails is a finding: see `passed`, and each check in
    `details["doctor"]`. Raises `CannotRunError` without torch or the device.
    """
    require_choice("device", device, get_args(Device))
    seconds = timeout_of(timeout)
    server = ServerConfig(_one_tall_table(), _PROCESSES, file_rank=0, seed=0, gpubox=False)
    runs: list[tuple[ClusterConfig, Mapping[str, object]]] = [
        (ClusterConfig(_PROCESSES, _PROCESSES, device, seconds, task="gather"), {"server": server}),
        (ClusterConfig(0, _RANKS, device, seconds, task="all-reduce"), {}),
    ]
    findings: list[Finding] = []
    checks, used = [], str(device)
    with one_launcher():
        for config, configs in runs:
            try:
                result = run_cluster(config, configs, None)
            except ClusterError as error:
                message = f"The {config.task} failed. {error.finding.message}"
                findings.append(replace(MACHINE.finding(message), fix=error.finding.fix))
                checks.append({"name": config.task, "status": "failed", "detail": error.finding.message})
            else:
                used = result["device"]
                checks.append({"name": config.task, "status": "passed", "detail": result["detail"]})
                if used.startswith("cuda") and (config.task, result.get("backend")) == ("all-reduce", "gloo"):
                    # NCCL takes no two ranks on one card, so with few cards it is tested on a single rank.
                    runs.append((ClusterConfig(0, 1, device, seconds, task="nccl"), {}))
    lines = [f"{c['name'].capitalize()}: {c['detail']}." for c in checks if c["status"] == "passed"]
    summary = " ".join([f"Device: {used}.", *lines])
    return Report(
        findings=tuple(findings), details={"doctor": {"device": used, "checks": checks}, "summary": summary}
    )


def _one_tall_table() -> Document:
    message = new_message("one_ps")
    server = message.server_param.downpour_server_param
    for field, name in BRPC_SERVICE._asdict().items():
        setattr(server.service_param, field, name)
    server.downpour_table_param.add(
        table_class=default_table_class("one_ps", "geo"),
        accessor={"accessor_class": DENSE_ACCESSORS["one_ps"], "fea_dim": _HEIGHT, "embedx_dim": _WIDTH},
        common={"dims": [_WIDTH], "table_num": _HEIGHT, "trainer_num": _PROCESSES},
    )
    return Document(role="server", file="<doctor>", message=message)
