"""Builds a PaddleRec model. It runs in the interpreter that has Paddle, which may have nothing else.

The arguments are the model's folder and a folder for the results; the config comes pickled on stdin.
"""

from __future__ import annotations

import importlib
import inspect
import json
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any


def build(folder: Path, config: dict[str, Any], results: Path) -> dict[str, Any]:
    import paddle

    def save() -> None:
        (results / "main.pb").write_bytes(paddle.static.default_main_program().desc.serialize_to_string())
        (results / "startup.pb").write_bytes(
            paddle.static.default_startup_program().desc.serialize_to_string()
        )

    paddle.enable_static()
    sys.path.insert(0, str(folder))
    model = importlib.import_module("static_model").StaticModel(config)
    feeds = model.create_feeds()
    model.net(feeds)
    save()
    outcome: dict[str, Any] = {"slots": names_of(feeds), "losses": names_of(getattr(model, "_cost", None))}
    try:
        # Without a strategy, as in PaddleRec's single-process trainer, this is a plain `minimize`.
        model.create_optimizer(*[None][: len(inspect.signature(model.create_optimizer).parameters)])
    except Exception as error:
        return {**outcome, "optimizer_error": described(error, folder)}
    save()
    return outcome


def names_of(variables: object) -> list[str]:
    if isinstance(variables, (list, tuple)):
        return [name for item in variables for name in names_of(item)]
    name = getattr(variables, "name", None)
    return [name] if isinstance(name, str) else []


def described(error: BaseException, folder: Path) -> dict[str, Any]:
    """The error, and the innermost line of the model's folder that led to it."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        text = error.msg
    own = [place for place in places if folder in Path(place[0]).parents and "-packages" not in place[0]]
    file, line = own[-1] if own else (None, None)
    return {"type": type(error).__name__, "text": text, "file": file, "line": line}


def main() -> None:
    folder, results = map(Path, sys.argv[1:])
    config = pickle.load(sys.stdin.buffer)
    try:
        outcome = build(folder, config, results)
    except BaseException as error:
        outcome = {"error": described(error, folder), "paddle_imported": "paddle" in sys.modules}
    (results / "outcome.json").write_text(json.dumps(outcome))
    # A thread that the model started must not hold up the exit.
    os._exit(0)


if __name__ == "__main__":
    main()
