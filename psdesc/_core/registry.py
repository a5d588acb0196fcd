"""The rules of all packages."""

import functools
import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from psdesc._core.errors import cannot_run
from psdesc._core.findings import Rule
from psdesc._core.wording import suggest

_PACKAGE = Path(__file__).resolve().parent.parent


@functools.cache
def all_rules() -> dict[str, Rule]:
    """Every kind of finding, by id: the `Rule` constants of modules named `rules`."""
    modules = map(importlib.import_module, _rule_modules(_PACKAGE, "psdesc"))
    found = {rule for module in modules for rule in vars(module).values() if isinstance(rule, Rule)}
    return {rule.id: rule for rule in sorted(found)}


def _rule_modules(folder: Path, package: str) -> Iterator[str]:
    for module in pkgutil.iter_modules([str(folder)]):
        name = f"{package}.{module.name}"
        if module.ispkg:
            yield from _rule_modules(folder / module.name, name)
        if module.name == "rules":
            yield name


def require_rules(ignored: Iterable[str]) -> None:
    for rule in ignored:
        if rule not in all_rules():
            raise cannot_run(f"`{rule}` is no rule that can be ignored.", fix=suggest(rule, all_rules()))
