"""`schema`: the keys of the two YAML files, for editors."""

import json
from typing import Any, get_args

from psdesc._core.arguments import FileKind, require_choice
from psdesc._core.settings import json_schema
from psdesc._generate.strategy.keys import strategy_keys
from psdesc._project.reader import PROJECT_KEYS


def schema(kind: FileKind) -> dict[str, Any]:
    """The JSON Schema of the `project` file or of a `strategy`, from the definitions that read it."""
    require_choice("kind", kind, get_args(FileKind))
    keys = json_schema(PROJECT_KEYS if kind == "project" else strategy_keys())
    if kind == "project":
        keys["patternProperties"] = {"^(x-|_)": {"description": "A place for anchors."}}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **keys}


def schema_text(kind: FileKind) -> str:
    return json.dumps(schema(kind), indent=1) + "\n"
