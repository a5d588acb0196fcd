"""Values that psdesc reads by their key's type, and that reach Paddle as something else.

PaddleRec's loader is PyYAML, which types a value by its spelling, and hands it to Paddle as it is.
"""

from collections.abc import Iterator

from psdesc._core.catalog.tables import TABLE_TYPES
from psdesc._core.findings import Finding, Location
from psdesc._core.rules import LOADER_REFUSES, NUMBER_AS_TEXT
from psdesc._core.settings import Key, Values
from psdesc._core.yaml_tree import YamlNode, as_yaml_number, pyyaml_type
from psdesc._generate.strategy.keys import SAVE_PARAMS
from psdesc._generate.strategy.reader import Strategy

_NOT_HANDED_ON = (
    "runner.dialect",
    "runner.use_gpu_graph",
    "runner.pipe_command",
    "stat_var_names",
    "hyper_parameters.optimizer.class",
    "hyper_parameters.optimizer.lr_scheduler.class",
)
_CONVERTED = ("runner.thread_num", "runner.train_thread_num", "runner.train_batch_size")
"""PaddleRec calls `int` on these."""
_D2SUM = "hyper_parameters.adam_d2sum"
_NEVER_EMPTY = (
    _D2SUM,
    *(f"runner.{key}" for key in ("thread_num", "geo_step", "dump_fields_path")),
    *(f"runner.fs_client.{key}" for key in ("user", "passwd", "hadoop_bin")),
)
_TYPES = (TABLE_TYPES["sparse"], TABLE_TYPES["dense"], "0", "1")
"""A strategy's `type` is an enum, which takes a name or a number."""
_NOUNS = {"int": "a number", "float": "a number", "bool": "a boolean", "timestamp": "a date"}


def loader_findings(strategy: Strategy) -> Iterator[Finding]:
    """None for a dict, which no loader reads."""
    values = strategy.values
    if not values.at.file:
        return
    yield from strategy.objections
    unread = [*_NOT_HANDED_ON, "pslib." if strategy.dialect == "one_ps" else "runner.sync_mode"]
    if strategy.tried_on_model:
        unread.append("hyper_parameters.optimizer.")
    if values.value("runner.sync_mode") != "geo":
        unread.append("runner.geo_step")
    if values.value("runner.fs_client.uri") is None:
        unread.append("runner.fs_client.")
    for path, (node, key) in values.written.items():
        if not path.startswith(tuple(unread)) and (node.kind != "null" or path in _NEVER_EMPTY):
            yield from _of_key(values, path, node, key)
    for table in strategy.tables.values():
        for path, (node, key) in table.written.items():
            if path in table.single and not path.startswith(SAVE_PARAMS):
                message = f"`{path.rpartition('.')[2]}` is one value, where Paddle needs a list, and raises."
                yield LOADER_REFUSES.finding(message, table.where(path), fix=f"Write `[{node.content}]`.")
            if path != "type":
                yield from _of_key(table, path, node, key)
            elif node.content not in _TYPES:
                message = f"`type` is none of {', '.join(_TYPES)}, so Paddle raises."
                yield LOADER_REFUSES.finding(message, table.where(path), fix="Remove it.")


def _of_key(values: Values, path: str, node: YamlNode, key: Key) -> Iterator[Finding]:
    at, name = values.where(path)._replace(line=node.line), path.rpartition(".")[2]
    if node.kind == "null":
        outcome = "takes that for false" if path == _D2SUM else "raises on that"
        message = f"`{name}` has no value. The loader passes None on, and Paddle {outcome}."
        yield LOADER_REFUSES.finding(message, at, fix="Give it a value, or remove the line.")
    elif key.type != "id_map":
        items, meant = node.content if node.kind == "list" else [node], values.value(path)
        pairs = zip(items, meant if key.many else [meant], strict=False)
        if found := next(filter(None, (_misread(path, item, key, value, at) for item, value in pairs)), None):
            yield found


def _misread(path: str, node: YamlNode, key: Key, meant: object, at: Location) -> Finding | None:
    name, text, seen = path.rpartition(".")[2], node.content, pyyaml_type(node)

    def refused(cause: str, fix: str) -> Finding:
        return LOADER_REFUSES.finding(f"{cause}.", at, fix=fix)

    if key.choices:
        cause = f"`{name}` is compared letter for letter, so the launch raises on `{text}`"
        return refused(cause, f"Write `{meant}`.") if text != meant else None
    if key.type == "string":
        # The value is not shown, since it may be a password.
        cause = f"PaddleRec's loader reads a value of `{name}` as {_NOUNS.get(seen)}, where Paddle needs text"
        return refused(cause, "Put quotes around it.") if seen in _NOUNS else None
    if key.type == "boolean":
        fix = f"Write `{str(meant).lower()}`, without quotes."
        if path == _D2SUM:
            cause = f"To PaddleRec's loader `{text}` is no boolean, so Paddle turns `{name}` off"
            return refused(cause, fix) if meant and seen != "bool" else None
        cause = f"To PaddleRec's loader `{text}` is text here, which Paddle refuses or takes for true"
        return refused(cause, fix) if seen == "str" else None
    if path in _CONVERTED and (seen != "str" or text.strip().isdecimal()):
        return None
    fix = f"Write `{as_yaml_number(meant)}`{'' if node.plain else ', without quotes'}."
    if seen == "str":
        message = f"To PaddleRec's loader `{text}` is text here, and Paddle raises on it as `{name}`."
        return NUMBER_AS_TEXT.finding(message, at, fix=fix)
    if seen == "float" and key.type == "integer":
        return refused(
            f"To PaddleRec's loader `{text}` is no integer, and Paddle raises on it as `{name}`", fix
        )
    return None
