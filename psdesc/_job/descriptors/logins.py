"""Descriptors with their logins masked, so that a new password is no change."""

import re
from dataclasses import replace
from typing import NamedTuple

from psdesc._core.findings import Location
from psdesc._core.logins import REDACTED, masked
from psdesc._core.schema.printer import to_text
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.reader import parse_document
from psdesc._job.descriptors.secrets import printed_without_logins

_MASKED = re.compile(rf"""(?<!passwd: ")(?<!passwd: \\"){REDACTED}""")


class Masked(NamedTuple):
    descriptors: Descriptors
    exposed: list[Location]
    """The files that held a login outside the password's own field."""
    is_masked: bool
    """Some login was masked already, as in a baseline."""


def without_logins(descriptors: Descriptors) -> Masked:
    """The field `passwd` stays as it is."""
    exposed: list[Location] = []
    texts: list[str] = []

    def of(document: Document) -> Document:
        # A large descriptor repeats a few lines many times.
        strings = "\n".join(set((document.text or to_text(document.message)).splitlines()))
        if REDACTED not in strings and masked("", strings) == strings:
            return document
        texts.append(text := to_text(document.message))
        if (clean := printed_without_logins(text, keeps=("passwd",))) == text:
            return document
        exposed.append(Location(document.file))
        return replace(document, message=parse_document(clean.encode(), document.file, document.role).message)

    clean = replace(
        descriptors,
        server=descriptors.server and of(descriptors.server),
        worker=descriptors.worker and of(descriptors.worker),
        fleet=descriptors.fleet and of(descriptors.fleet),
        trainer_descs=tuple(map(of, descriptors.trainer_descs)),
    )
    return Masked(clean, exposed, any(REDACTED in text and _MASKED.search(text) for text in texts))
