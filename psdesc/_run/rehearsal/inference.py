"""A launch that only infers. It passes if the model arrived."""

from collections.abc import Iterator

from psdesc._core.findings import Finding
from psdesc._core.wording import listed, sentence
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.capture import Capture
from psdesc._run.rehearsal.launch import Launch

_LOAD_IT = "Call `fleet.load_model(path, 0)` or `fleet.load_inference_model(path, 0)` after `init_worker`."


def only_infers(launch: Launch) -> bool:
    return bool(launch.first("inference")) and not launch.first("pass") and not launch.first("step")


def inference_findings(launch: Launch, captured: Capture) -> Iterator[Finding]:
    """What the files of its loads hold is checked with every launch's."""
    first = launch.all("inference")[0]
    at, loads = launch.place(first["at"]), launch.all("load")
    tables = captured.descriptors.tables if captured.descriptors else []
    served = [table for table in tables if table.kind == "sparse"]
    if not loads and (served or not launch.first("restore")):
        message = "The script neither trains nor loads a model, so it infers from fresh tables."
        yield rules.NO_DATA.finding(message, at, fix=_LOAD_IT)
        return
    last = launch.all("inference")[-1]
    loaded = {load.get("table") for load in loads if load["time"] < last["time"]}
    if missed := [table.label for table in served if None not in loaded and table.id not in loaded]:
        message = f"The script infers here, and no load before it has filled {listed(missed, quote='')}."
        yield rules.LOAD.finding(message, launch.place(last["at"]), fix=_LOAD_IT)
    elif (geo := [table.label for table in tables if table.kind == "geo"]) and not launch.first("restore"):
        message = (
            f"A geo table ignores a load, so the script infers from fresh rows of {listed(geo, quote='')}."
        )
        yield rules.LOAD.finding(
            message, at, fix="Save the embedding from a trainer, and restore it in each."
        )
    elif stale := next((event for event in launch.all("inference") if event["stale"]), None):
        message = (
            f"{sentence(stale['role'])} infers here with the dense weights that it had before the load. "
            "A load goes to the servers, and this call does not fetch their values."
        )
        fix = (
            "Infer with `infer_from_dataset`, which does. Or have each trainer set its own weights, as "
            "`DistributedInfer.init_distributed_infer_env` does from a folder."
        )
        yield rules.LOAD.finding(message, launch.place(stale["at"]), fix=fix)
