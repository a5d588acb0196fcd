"""The text of `psdesc explain`."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from click import style

from psdesc._cli.report.user_text import clipped, printable
from psdesc._core.wording import counted

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")


def describe(details: Mapping[str, Any]) -> str:
    """Of a rule, of the jobs of a project, or of one job."""
    if rule := details.get("rule"):
        title = f"{style(rule['id'], bold=True)} ({rule['severity']})"
        return "\n\n".join((title, rule["summary"], textwrap.fill(rule["detail"], 100)))
    jobs = details.get("jobs", {None: details})
    return "\n\n".join("\n".join(_job_lines(name, job)) for name, job in jobs.items())


def _job_lines(name: str | None, job: Mapping[str, Any]) -> Iterator[str]:
    shape = ", ".join(counted(n, role[:-1].replace("_", " ")) for role, n in job["cluster"].items() if n)
    title = f"{printable(name)}: " if name else ""
    yield style(f"{title}{job['dialect']}, {job['mode']} mode, Paddle {job['target']}; {shape}", bold=True)
    for table in job["tables"]:
        yield ""
        yield from _table_lines(table)
    for heading, key in (("Service and file system", "settings"), ("Trainer", "trainer_settings")):
        yield ""
        yield style(heading, bold=True)
        yield from _setting_lines(job[key])
    least, most = min(job["bytes_by_server"]), max(job["bytes_by_server"])
    spread = _size(most) if _size(least) == _size(most) else f"{_size(least)} to {_size(most)}"
    yield ""
    yield f"{style('Memory per server:', bold=True)} {spread} of keys, weights and optimizer state."
    yield f"{style('Idle servers:', bold=True)} {_ranks(job['idle_servers'])}."


def _table_lines(table: Mapping[str, Any]) -> Iterator[str]:
    yield style(f"Table {table['id']}: {table['kind']}, {printable(table['table_class'])}", bold=True)
    facts = {"parameters": ", ".join(f"{p['name']} {p['shape']}" for p in table["parameters"])}
    facts["optimizer"] = table["optimizer"]
    if "bytes_per_row" in table:
        columns = ", ".join(
            name if width == 1 else f"{name}[{width}]" for name, width in table["row"].items()
        )
        facts["row"] = f"{table['bytes_per_row']} bytes: key, {columns}"
        facts["memory"] = (
            f"{_size(table['bytes_on_fullest_server'])} on the fullest server, for {table['keys']:,} keys"
        )
    elif "values" in table:
        each = f"{table['values']:,} values of {table['bytes_per_value']} bytes with their state"
        facts["memory"] = f"{_size(table['bytes_on_fullest_server'])} on the fullest server; {each}"
    if table.get("idle_servers"):
        facts["idle servers"] = _ranks(table["idle_servers"])
    for label, text in facts.items():
        if text:
            yield textwrap.fill(
                printable(text), 110, initial_indent=f"  {label:<13}", subsequent_indent=" " * 15
            )
    yield from _setting_lines(table["settings"])


def _setting_lines(settings: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for setting in settings:
        place = f"{setting['file']}:{setting['line']}" if setting["line"] else ""
        source = " ".join(
            filter(None, (setting["from"] and f"from {setting['from']}", place and f"({place})"))
        )
        value = clipped(json.dumps(setting["value"], ensure_ascii=False), 300)
        origin = style(
            f"{setting['origin']:<7}", fg={"written": "green", "derived": "cyan"}.get(setting["origin"])
        )
        remark = f"  {style(printable(source), dim=True)}" if source else ""
        yield f"    {origin}  {setting['field']} = {printable(value)}{remark}"


def _size(count: int) -> str:
    power = min((max(count, 1).bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_UNITS[power]}" if power else f"{count} bytes"


def _ranks(ranks: Sequence[int]) -> str:
    if len(ranks) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"{ranks[0]} to {ranks[-1]}"
    return ", ".join(map(str, ranks)) or "none"
