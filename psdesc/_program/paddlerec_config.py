"""The config that PaddleRec hands to a model: one flat dict with dotted keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from psdesc._base.files import read_text, unreadable
from psdesc._base.limits import YAML_BYTES
from psdesc._base.yaml_tree import read_yaml


class _Loader(yaml.SafeLoader):
    """Types values as PaddleRec's loader does, except that `5e-6` is a number."""


def _untagged(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return loader.construct_mapping(node, deep=True) if isinstance(node, yaml.MappingNode) else node.value


_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$", re.ASCII)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Loader.add_multi_constructor("", _untagged)


def config_of(source: Path | Mapping[Any, Any], folder: Path) -> dict[str, Any]:
    """Of a YAML file, or of a dict of that shape, for the model in `folder`."""
    if isinstance(source, Mapping):
        return {**_flat(source), "config_abs_dir": str(folder)}
    # This names the line of a mistake, and refuses a file whose aliases blow it up.
    read_yaml(source)
    try:
        documents = list(yaml.load_all(read_text(source, limit=YAML_BYTES), _Loader))
    except (yaml.YAMLError, ValueError) as error:
        cause = getattr(error, "problem", None) or error
        raise unreadable(source, f"PaddleRec's YAML loader refuses this file: {cause}.") from None
    settings = next(document for document in documents if document is not None)
    return {
        **config_of(settings if isinstance(settings, dict) else {}, folder),
        "yaml_path": str(source.absolute()),
    }


def _flat(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
