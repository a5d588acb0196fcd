"""What a file is, if it was given as a program and is none."""

import re

from psdesc._base.errors import InputError
from psdesc._base.files import GZIP_START, unreadable

HOW_TO_SAVE = "Save the program with `psdesc.export(program, folder)`, or with `psdesc export`."
TURN_PIR_OFF = (
    "Build the model again with FLAGS_enable_pir_api=0 set before Paddle is imported; the parameter server "
    "runs only on the older form."
)

_WEIGHTS = (b"\x80", b"\0\0\0\0", b"PK\3\4", b"\x93NUMPY")
"""How a pickle, a tensor of Paddle's, a zip archive and a numpy array begin."""
_TEXTS = (
    (r'\A\s*\{\s*"(?s:.*)"(base_code|regions)"', "a Paddle 3 PIR program", f"{TURN_PIR_OFF} {HOW_TO_SAVE}"),
    (r'\A\s*\{\s*"', "JSON", HOW_TO_SAVE),
    (r"\A\s*\{ // block", "what `print(program)` shows, which leaves out too much", HOW_TO_SAVE),
    (r"^ *((server|worker|trainer)_param|class_name)\b", "a descriptor", "Give that to `psdesc validate`."),
    (r"^(runner|hyper_parameters):", "a strategy", "Give it as `--strategy`, and its model as `--program`."),
    ("", "text of another kind", HOW_TO_SAVE),
)


def refuse_weights(start: bytes, file: str) -> None:
    """They are the likeliest wrong file, and can be larger than the memory."""
    if start.startswith(_WEIGHTS):
        raise not_a_program(start, None, file)


def not_a_program(data: bytes, text: str | None, file: str) -> InputError:
    """`text` is `data` decoded, if it is text."""
    if data.startswith(_WEIGHTS):
        what, fix = "most likely saved weights", HOW_TO_SAVE
    elif data.startswith(GZIP_START):
        what, fix = "a gzip file", "Unpack it."
    elif text is None:
        what, fix = "cut short, or of another kind", HOW_TO_SAVE
    else:
        what, fix = next((what, fix) for sign, what, fix in _TEXTS if re.search(sign, text, re.MULTILINE))
    return unreadable(file, f"This is not a Paddle `ProgramDesc`: it is {what}.", fix)
