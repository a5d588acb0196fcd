"""Writing a file that must be new, and that appears only once it is whole."""

import contextlib
from collections.abc import Iterator

from psdesc._checkpoint.claims import sole_use
from psdesc._checkpoint.storage import StoredPath, Stream
from psdesc._core.errors import cannot_run


def require_new(file: StoredPath) -> None:
    if file.exists():
        raise cannot_run("This file exists.", file.at(), fix="Give a new name.")


@contextlib.contextmanager
def new_file(file: StoredPath) -> Iterator[Stream]:
    """The file must be new, and appears once it is whole."""
    claims = file.beside(f".{file.name}.psdesc-claim")
    # A local lock covers the whole folder, so it is taken only for the last step.
    with contextlib.ExitStack() as stack:
        if not file.is_local:
            stack.enter_context(sole_use(file, claims))
        require_new(file)
        with file.drafting() as draft:
            with draft.writing() as stream:
                yield stream
            if file.is_local:
                stack.enter_context(sole_use(file, claims))
            require_new(file)
            draft.move_to(file)
