import json
from typing import Literal

from psdesc._base.settings import json_schema
from psdesc._project.keys import PROJECT_KEYS
from psdesc._strategy.keys import strategy_keys

FileKind = Literal["project", "strategy"]


def schema_text(kind: FileKind) -> str:
    """The JSON Schema of a kind of file, from the definitions that read it."""
    schema = json_schema(PROJECT_KEYS if kind == "project" else strategy_keys())
    if kind == "project":
        schema["patternProperties"] = {"^(x-|_)": {"description": "A place for anchors."}}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=1) + "\n"
