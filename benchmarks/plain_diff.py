"""The obvious way to diff two descriptor folders: parse every file, and hand both sides to DeepDiff."""

import sys
from pathlib import Path
from typing import Any

from deepdiff import DeepDiff
from google.protobuf import json_format, text_format

from psdesc._core.schema.messages import new_message


def read(folder: str) -> dict[str, Any]:
    messages = {
        file.name: text_format.Parse(
            file.read_text(), new_message("trainer" if file.stem == "trainer" else "one_ps")
        )
        for file in Path(folder).glob("*.prototxt")
    }
    return {name: json_format.MessageToDict(message) for name, message in messages.items()}


if __name__ == "__main__":
    changes = DeepDiff(read(sys.argv[1]), read(sys.argv[2]))
    print(changes)
    sys.exit(bool(changes))
