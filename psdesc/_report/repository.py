"""Code hosts want paths from the root of the repository, wherever the command ran."""

import os
from pathlib import Path


def repository_root() -> Path:
    """The checkout around the working folder, or else that folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def from_root(file: str, root: Path) -> Path:
    """Relative to `root` if `file` lies under it, and otherwise absolute."""
    path = Path(os.path.normpath(Path(file).absolute()))
    return path.relative_to(root) if path.is_relative_to(root) else path
