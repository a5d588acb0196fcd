"""How to install an optional part of psdesc."""

from typing import Literal

Extra = Literal["smoke", "paddle", "cluster"]


def install_command(extra: Extra) -> str:
    """For a fix, after "Run". It names no package: none is published, so the name could be a stranger's."""
    return f"`pip install '.[{extra}]'` in a clone of psdesc"
