"""Which device a process computes on. Only forked roles may ask: a CUDA context does not survive a fork."""

import socket

import torch

from psdesc._base.errors import cannot_run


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


def occupy(device: torch.device) -> str | None:
    """Make `device` this process's. Returns a name that no other GPU of any machine has."""
    if device.type != "cuda":
        return None
    torch.cuda.set_device(device)
    # A resumed run is compared with an unbroken one.
    torch.use_deterministic_algorithms(True, warn_only=True)
    return f"{socket.gethostname()}/{getattr(torch.cuda.get_device_properties(device), 'uuid', device.index)}"


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
