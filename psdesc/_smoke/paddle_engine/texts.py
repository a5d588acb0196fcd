"""The descriptor text that each of Paddle's processes gets."""

from psdesc._descriptors.descriptors import Descriptors, for_rank
from psdesc._descriptors.document import Document
from psdesc._schema.printer import to_text


def text_of(document: Document) -> str:
    """The file as it is. Paddle takes only text, so a binary one is printed."""
    return to_text(document.message) if document.text is None else document.text


def server_text(descriptors: Descriptors, rank: int) -> str:
    """The given text, unless this rank's dense slices have another length."""
    given, derived = descriptors.server, for_rank(descriptors, rank).server
    assert given and derived
    return text_of(given) if derived.message == given.message else to_text(derived.message)
