"""Strategy values that both dialects treat alike."""

from collections.abc import Collection

from psdesc._base.settings import Setting
from psdesc._base.wording import listed, nearest
from psdesc._plan import rules
from psdesc._plan.plan import Request


def not_a_table(
    request: Request, name: str, tables: Collection[str], others: Collection[str] = ()
) -> tuple[str, str]:
    """Why `name` is no sparse table, and the fix."""
    dense = any(name in p.variables and p.variables[name].is_parameter for p in request.model.programs)
    cause = (
        f"`{name}` is a parameter, but not a sparse table" if dense else f"No sparse table is named `{name}`"
    )
    likely = nearest(name, [*tables, *others]) if not dense else None
    if likely:
        return cause, f"Did you mean `{likely}`?"
    return cause, f"The sparse tables are {listed(tables, most=8)}." if tables else "Remove it."


def drop_unmatched_sections(request: Request, tables: Collection[str], others: Collection[str] = ()) -> None:
    """`others` are the keys that may stand beside the table sections."""
    for name, section in request.strategy.tables.items():
        if name not in tables:
            cause, fix = not_a_table(request, name, tables, others)
            request.say(rules.SECTION_DROPPED, section.at, f"{cause}, so this section is dropped.", fix)


def name_list(request: Request, key: str) -> Setting:
    """A list of variable names, as Paddle reads it."""
    values = request.strategy.values
    setting = values.get(key, [])
    if key not in values.single:
        return setting
    text = setting.value[0]
    if request.as_written or len(text) < 2:
        return setting._replace(value=[text] if text else [])
    message = f"Paddle reads `{text}` as {len(text)} one-letter names."
    request.say(rules.TEXT_AS_LIST, setting.at, message, f"Write `[{text}]`.")
    return setting._replace(value=list(text))
