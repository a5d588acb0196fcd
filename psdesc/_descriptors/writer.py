import re
from collections.abc import Mapping
from pathlib import Path

from psdesc._base.errors import InputError
from psdesc._base.files import read_text
from psdesc._base.folders import replace_files
from psdesc._base.limits import DESCRIPTOR_BYTES
from psdesc._descriptors.manifest import MANIFEST_FILE, parse_manifest

_OURS = re.compile(r"\w+(\.\d+)?\.(prototxt|pb)")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the descriptors in `folder`. Only files that its manifest lists are ever removed."""
    replace_files(folder, files, owned=written_files(folder))


def written_files(folder: Path) -> list[str]:
    """The descriptors that psdesc wrote there. Raises for a manifest.json that is someone else's."""
    path = folder / MANIFEST_FILE
    if not path.is_file():
        return []
    try:
        text = read_text(path, limit=DESCRIPTOR_BYTES)
    except InputError:
        return []
    try:
        return [name for name in parse_manifest(text, str(path)).files if _OURS.fullmatch(name)]
    except InputError:
        # One of ours that a merge conflict or an edit has damaged is simply written again.
        if re.search(r'"format_version":\s*1\b', text) and '"dialect"' in text:
            return []
        raise
