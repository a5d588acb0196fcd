"""Which device a process computes on. Only forked roles may ask: a CUDA context does not survive a fork."""

import os
import re
import socket
from typing import NamedTuple

import torch

from psdesc._core.errors import PsdescError, cannot_run

_PRODUCTS_PER_THREAD = 10**8


class Gpu(NamedTuple):
    device: torch.device
    name: str
    """No other GPU of any machine has it."""


def choose_device(asked: str, local_rank: int) -> torch.device:
    """Processes take turns at this machine's GPUs."""
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = (
            "this machine has no usable GPU" if torch.version.cuda else "this torch is a build without CUDA"
        )
        raise cannot_run(
            f"The device `cuda` was asked for, but {cause}.", fix="Use `--device auto` or `cpu`."
        )
    return torch.device("cuda", local_rank % torch.cuda.device_count())


def occupy(device: torch.device) -> Gpu | None:
    """Make `device` this process's, if it is a GPU."""
    if device.type != "cuda":
        return None
    torch.cuda.set_device(device)
    compute_repeatably()
    card = getattr(torch.cuda.get_device_properties(device), "uuid", device.index)
    return Gpu(device, f"{socket.gethostname()}/{card}")


def compute_repeatably() -> None:
    """From now on a GPU computes in float32, and repeats its results where torch has a kernel that does."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # read at the first matrix product
    # `use_deterministic_algorithms` sets the same flags, and imports torch's compiler to tell it too.
    torch.set_deterministic_debug_mode("warn")
    # That mode would fill every `empty` tensor, and so take the memory that a row store only reserves.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.allow_tf32 = False


def use_threads(products: int, processes: int) -> None:
    """For a step of so many multiplications. On small ones, threads spend more on waiting than they gain."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    torch.set_num_threads(max(1, min(cores // processes, products // _PRODUCTS_PER_THREAD)))


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


_GPU_FAILURES = {
    "CUDA( error:)? out of memory": "Lower `--batch-size`, free the GPU, or use `--device cpu`.",
    "device-side assert": "An index is out of range. `--device cpu` names the operator and the line.",
    "NCCL error|nccl[A-Z]\\w+Error": "Run `psdesc doctor` with NCCL_DEBUG=WARN, or use `--device cpu`.",
    "CUDA error|CUDA driver|CUBLAS_STATUS|CUDNN_STATUS": "Run `psdesc doctor`, or use `--device cpu`.",
}
"""By what torch's message holds, the fix. Its exception types differ between releases."""
_PEER_GONE = "ncclRemoteError"


def gpu_failure(error: BaseException | None) -> PsdescError | None:
    """If the GPU or NCCL is behind `error`, which is then no verdict on the job."""
    while error:
        text = str(error) if isinstance(error, RuntimeError) else ""
        fix = next((fix for pattern, fix in _GPU_FAILURES.items() if re.search(pattern, text)), None)
        if fix and _PEER_GONE not in text:
            # NCCL's first line is a place in torch's source, and its cause comes last.
            lines = [line for line in text.strip().splitlines() if line not in ("", "Last error:")]
            cause = lines[-1] if "NCCL" in lines[0] else lines[0]
            source = "NCCL" if "NCCL" in lines[0] else "The GPU"
            return cannot_run(f"{source} failed: {cause.partition('. ')[0].rstrip('.')}.", fix=fix)
        error = error.__cause__
    return None
