"""Write what is made from the definitions in the code: the rules page, the key tables, the JSON Schemas."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from psdesc._core.arguments import FileKind
from psdesc._core.registry import all_rules
from psdesc._core.settings import Key, Section
from psdesc._generate.strategy.keys import strategy_keys
from psdesc._project.reader import JOB_KEYS
from psdesc._project.schema import schema_text

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- The rest of this page is written by `make generated`. -->\n"
_TYPES = {"string": "text", "boolean": "switch", "id_map": "map of ids"}


def rule_sections() -> str:
    rules = all_rules().values()
    return "".join(
        f"\n### {rule.id}\n\n**{rule.severity}.** {rule.summary} {rule.detail}\n" for rule in rules
    )


def _keys(section: Section, prefix: str = "") -> Iterator[tuple[str, Key]]:
    for name, entry in section.keys.items():
        yield from (
            _keys(entry, f"{prefix}{name}.") if isinstance(entry, Section) else [(prefix + name, entry)]
        )


def key_table(section: Section) -> str:
    """Neighbours that take and mean the same share a row."""
    rows: list[tuple[str, list[str], Key]] = []
    for path, key in _keys(section):
        parent, _, name = path.rpartition(".")
        if rows and (rows[-1][0], rows[-1][2]) == (parent, key):
            rows[-1][1].append(name)
        else:
            rows.append((parent, [name], key))
    lines = ["", "| Key | Takes | Meaning |", "|---|---|---|"]
    for parent, names, key in rows:
        shown = ", ".join(f"`{name}`" for name in names)
        takes = ", ".join(key.choices) or _TYPES.get(key.type, key.type) + " (list)" * key.many
        usual = f" Usually {', '.join(key.examples)}." * bool(key.examples)
        lines.append(f"| {f'`{parent}`: ' * bool(parent)}{shown} | {takes} | {key.about}{usual} |")
    return "\n".join(lines) + "\n"


def strategy_tables() -> str:
    keys = dict(strategy_keys().keys)
    one_ps, pslib = keys.pop("table_parameters"), keys.pop("pslib")
    assert isinstance(one_ps, Section) and isinstance(pslib, Section) and one_ps.named and pslib.named
    sections = {
        "The job": Section(keys),
        "`table_parameters.NAME`": one_ps.named,
        "`pslib`": pslib,
        "`pslib.NAME`": pslib.named,
    }
    return "".join(f"\n### {title}\n{key_table(section)}" for title, section in sections.items())


def reference_files() -> dict[Path, str]:
    files = {ROOT / f"templates/schemas/{kind}.schema.json": schema_text(kind) for kind in get_args(FileKind)}
    for page, tail in (
        ("reference/rules", rule_sections()),
        ("reference/strategy", strategy_tables()),
        ("guides/project", key_table(JOB_KEYS)),
    ):
        path = ROOT / f"docs/{page}.md"
        head = path.read_text("utf-8").partition(MARK)[0]
        files[path] = head + MARK + re.sub(r"  +\|", " |", tail)
    return files


if __name__ == "__main__":
    for file, text in reference_files().items():
        file.write_text(text, "utf-8")
