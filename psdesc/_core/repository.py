"""The git repository around a folder."""

import os
from pathlib import Path


def repository_root(folder: Path) -> Path:
    """The top of the checkout that holds the absolute `folder`, or `folder` itself if none does."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), folder)
