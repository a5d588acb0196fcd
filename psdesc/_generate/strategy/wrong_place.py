"""Settings that stand where nothing reads them: at the wrong depth, or in the file of another tool."""

from collections.abc import Iterator

from psdesc._core.errors import InputError
from psdesc._core.files import unreadable
from psdesc._core.findings import Finding
from psdesc._core.settings import Key, Section, Unknown, Values
from psdesc._core.yaml_tree import YamlNode
from psdesc._generate.strategy.rules import MISPLACED_KEY

_OTHER_FILES = (
    ({"jobs", "on"}, "a GitHub workflow"),
    ({"jobs"}, "a project file"),
    ({"etype2files"}, "a PGLBox graph config"),
    ({"meta_path", "walk_len"}, "a PGLBox graph config"),
    ({"apiVersion", "kind"}, "a Kubernetes manifest"),
    ({"services"}, "a Compose file"),
    ({"a_sync"}, "a `DistributedStrategy`"),
)
"""Each by top-level keys that it has."""
_SHAPE = "A strategy is a PaddleRec 2 config, with the sections `runner` and `hyper_parameters`."


def other_file(root: YamlNode, keys: Section, file: str) -> InputError | None:
    """For a YAML file that is no strategy."""
    top = root.content
    if "phase" in top and "runner" in top and top["runner"].kind == "list":
        return unreadable(
            file, "This is a config of PaddleRec 1, whose trainers later releases lack.", _SHAPE
        )
    if top.keys() & keys.keys.keys() or any(n.kind == "map" and "runner" in n.content for n in top.values()):
        return None
    if what := next((what for signs, what in _OTHER_FILES if signs <= top.keys()), None):
        return unreadable(file, f"This is {what}, where a strategy was expected.", _SHAPE)
    if top.keys() & {name for name, _, _ in _places(keys)} - {"class"}:
        return None
    return unreadable(file, "This is not a PaddleRec strategy: it has none of its sections.", _SHAPE)


def misplaced(key: Unknown, values: Values) -> Finding | None:
    """If `key`, or a section inside it, is one that is read elsewhere in `values` and is not there."""
    if key.node.holds_used_anchor:
        return None
    inner = key.node.content.items() if key.node.kind == "map" else ()
    sections = [(name, node) for name, node in inner if node.kind == "map" and not node.holds_used_anchor]
    for name, node in [(key.name, key.node), *sections]:
        fitting = [path for own, path, entry in _places(values.section) if own == name and _fits(node, entry)]
        free = [path for path in fitting if not _is_written(path, values)]
        if free and (len(free) == len(fitting) or not key.section.open):
            homes = " or ".join(_home(path, values) for path in free[:2])
            section = node.kind == "map"
            # Inside a section of the user's own, a name such as `optimizer` may be theirs too.
            certain = section and (node is key.node or "." not in free[0])
            return MISPLACED_KEY.finding(
                f"Nothing reads `{name}` here, so {'the whole section' if section else 'it'} is dropped.",
                key.at._replace(line=node.line),
                fix=f"Move it {homes}.",
                severity=None if certain else "warning",
            )
    for name, section in values.section.keys.items():
        if isinstance(section, Section) and section.named and _fits(key.node, section.named, wholly=True):
            message = f"`{key.name}` holds a table's settings, which nothing reads here."
            return MISPLACED_KEY.finding(message, key.at, fix=f"Move it under `{name}`.")
    return None


def _places(section: Section, prefix: str = "") -> Iterator[tuple[str, str, Key | Section]]:
    """The name, the path and the definition of each key. A scheduler's arguments are too common as names."""
    for name, entry in section.keys.items():
        yield name, prefix + name, entry
        if isinstance(entry, Section) and name not in ("lr_scheduler", "fs_client"):
            yield from _places(entry, f"{prefix}{name}.")


def _fits(node: YamlNode, entry: Key | Section, *, wholly: bool = False) -> bool:
    if isinstance(entry, Key):
        return node.kind == "text" or (node.kind == "list" and entry.many)
    if node.kind != "map" or not node.content:
        return False
    if wholly:
        return bool(node.content.keys() <= entry.keys.keys() and node.content.keys() != {"type"})
    named = entry.named and any(_fits(child, entry.named) for child in node.content.values())
    return bool(named or node.content.keys() & entry.keys.keys())


def _is_written(path: str, values: Values) -> bool:
    return path in values.settings or path in values.sections


def _home(path: str, values: Values) -> str:
    parent = ".".join(filter(None, (values.at.field, path.rpartition(".")[0])))
    return f"under `{parent}`" if parent else "to the top level, without indentation"
