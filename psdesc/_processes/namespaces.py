"""What to do on a system that refuses namespaces: its own remedy, and the settings that do without."""

import contextlib
import os
import re
import sys
from pathlib import Path

OPEN_PORTS_VARIABLE = "PSDESC_ALLOW_OPEN_PORTS"
UNISOLATED_VARIABLE = "PSDESC_ALLOW_UNISOLATED"
USE_A_CONTAINER = "Run it in a Linux container: `psdesc init --dockerfile` writes an image for that."

_SETTINGS = (
    # The name, the value that forbids namespaces, one that allows them, and who is then in the way.
    ("user.max_user_namespaces", "0", "15000", "User namespaces are turned off"),
    ("user.max_net_namespaces", "0", "15000", "Network namespaces are turned off"),
    ("kernel.unprivileged_userns_clone", "0", "1", "User namespaces are for root only"),
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "0",
        "AppArmor restricts user namespaces, as it does from Ubuntu 24.04 on",
    ),
)


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes")


def network_remedy(setting: str = f"set {OPEN_PORTS_VARIABLE}=1") -> str:
    """The fix where this system gave no private network. `setting` is how to do without one."""
    if sys.platform != "linux":
        return USE_A_CONTAINER
    # A container shows its host's settings too, and changing those would not get past its filter.
    if re.search(r"^Seccomp:\s*2", _kernel_file("self/status"), re.MULTILINE):
        return (
            "A seccomp filter forbids namespaces, as Docker's default one does. In a container with a "
            f"network of its own, {setting}. It needs no `--privileged`."
        )
    otherwise = f"Or {setting}, if you trust all who can reach this machine's ports."
    for name, forbidding, allowing, cause in _SETTINGS:
        if _kernel_file(f"sys/{name.replace('.', '/')}").strip() == forbidding:
            return f"{cause}: run `sudo sysctl -w {name}={allowing}`. {otherwise}"
    return f"Have user namespaces allowed. {otherwise}"


def _kernel_file(name: str) -> str:
    with contextlib.suppress(OSError):
        return Path("/proc", name).read_text(errors="replace")
    return ""
