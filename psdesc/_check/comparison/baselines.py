"""Where baselines are read from: the working tree, or a git commit."""

import os
from collections.abc import Iterable
from pathlib import Path

from psdesc._core.errors import InputError, cannot_run
from psdesc._core.files import checked_content, names_in, real_path
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._core.rules import OVER_LIMIT
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.reader import FILE_NAME, parse_folder, read_folder, size_limit, wanted_files

_GIT_SECONDS = 120


def _has_descriptor(names: Iterable[str]) -> bool:
    return any(FILE_NAME.fullmatch(name) for name in names)


class OnDisk:
    def read(self, folder: Path) -> Descriptors | None:
        """None if `folder` holds no descriptor."""
        return read_folder(folder) if folder.exists() and _has_descriptor(names_in(folder)) else None

    def folders_under(self, root: Path) -> list[Path]:
        """Those that hold a descriptor, at any depth."""
        found = []
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            found += [Path(folder)] if _has_descriptor(names) else []
        return found


class AtCommit:
    """Reads git's objects, and leaves the working tree alone."""

    def __init__(self, ref: str, inside: Path) -> None:
        self.ref = ref
        self._root = inside
        top = self._git("rev-parse", "--show-toplevel", failure="This project is not in a git repository.")
        self._root = Path(os.fsdecode(top.rstrip(b"\r\n"))).resolve()
        commit = self._git(
            *("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"),
            failure=f"Git knows no commit `{ref}`.",
            fix="Check the name, and fetch it: a CI checkout is shallow unless it has `fetch-depth: 0`.",
        )
        self._commit = commit.decode().strip()

    def read(self, folder: Path) -> Descriptors | None:
        inside = self._inside(folder)
        blobs = {path.name: blob for path, blob in self._blobs(inside).items() if path.parent == inside}
        if not _has_descriptor(blobs):
            return None
        shown = f"{self.ref}:{inside.as_posix()}"
        files = {}
        for name in wanted_files(list(blobs)):
            object_id, size = blobs[name]
            if size > size_limit(name):
                message = f"The file is larger than the limit of {size_limit(name) // MIB} MiB."
                raise InputError(OVER_LIMIT.finding(message, Location(f"{shown}/{name}")))
            # With the filters, a file that Git LFS or git-crypt holds reads as it would in a checkout.
            command = ("cat-file", "--filters", f"--path={(inside / name).as_posix()}", object_id)
            data = self._git(*command, failure=f"Git cannot read {shown}/{name}.")
            files[name] = checked_content(data, f"{shown}/{name}")
        return parse_folder(files, shown)

    def folders_under(self, root: Path) -> list[Path]:
        inside = self._inside(root)
        files = (path.relative_to(inside) for path in self._blobs(inside) if _has_descriptor([path.name]))
        folders = {file.parent for file in files if not any(part.startswith(".") for part in file.parts)}
        return [root / folder for folder in sorted(folders)]

    def _inside(self, folder: Path) -> Path:
        if not real_path(folder).is_relative_to(self._root):
            message = f"This baseline lies outside the git repository, so `{self.ref}` does not hold it."
            raise cannot_run(message, Location(str(folder)))
        return real_path(folder).relative_to(self._root)

    def _blobs(self, folder: Path) -> dict[Path, tuple[str, int]]:
        """The object id and size of each file under `folder`."""
        listing = self._git(
            *("--literal-pathspecs", "ls-tree", "-r", "-l", "-z", self._commit, "--", folder.as_posix()),
            failure=f"Git cannot list `{folder}` at `{self.ref}`.",
        )
        blobs = {}
        for entry in filter(None, os.fsdecode(listing).split("\0")):
            facts, _, path = entry.partition("\t")
            _, kind, object_id, size = facts.split()
            if kind == "blob":
                blobs[Path(path)] = object_id, int(size)
        return blobs

    def _git(self, *arguments: str, failure: str, fix: str | None = None) -> bytes:
        import subprocess

        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GIT_SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise cannot_run(f"`--against` needs git, which did not run: {error}.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise cannot_run(f"{failure} Git says: {said}" if said else failure, fix=fix)
        return done.stdout


Baselines = OnDisk | AtCommit
