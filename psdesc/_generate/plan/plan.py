"""What the descriptors will say, with the origin of each value, and the findings on the way there."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from psdesc._core.arguments import Cluster
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.catalog.tables import Dialect, Mode, Service
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location, Rule, Severity
from psdesc._core.schema.messages import Message, Target
from psdesc._core.settings import Setting
from psdesc._core.wording import listed, nearest
from psdesc._generate.plan import rules
from psdesc._generate.strategy.reader import Strategy
from psdesc._model.graph import Variable
from psdesc._model.model import Model

TABLES = "<tables>"
"""In a message, stands for the tables that it was said of."""


Fields = dict[str, Setting]
"""By dotted path within a message."""


def derived(value: Any, why: str, at: Location | None = None) -> Setting:
    return Setting(value, "derived", at or Location(), why)


def service_fields(service: Service) -> Fields:
    values: dict[str, Any] = {name: value for name, value in service._asdict().items() if value}
    if service.service_class:
        values |= {"start_server_port": 0, "server_thread_num": 12}
    return {f"server_param.downpour_server_param.service_param.{k}": Setting(v) for k, v in values.items()}


@dataclass(kw_only=True, eq=False, repr=False)
class PlanRequest:
    """What a plan is made from, and the findings about it. What holds for many tables is said once."""

    model: Model
    strategy: Strategy
    cluster: Cluster
    rank: int = 0
    target: Target = "2.6"
    as_written: bool = False

    def __post_init__(self) -> None:
        self._tables: dict[Finding, dict[str, None]] = {}
        self._refused = False

    def add(self, finding: Finding, table: str | None = None) -> None:
        self._tables.setdefault(finding, {}).update({table: None} if table else {})

    def say(
        self,
        rule: Rule,
        at: Location,
        message: str,
        fix: str | None = None,
        *,
        table: str | None = None,
        severity: Severity | None = None,
    ) -> None:
        self.add(rule.finding(message, at, fix=fix, severity=severity), table)

    def refuse(
        self, rule: Rule, at: Location, message: str, fix: str | None = None, *, table: str | None = None
    ) -> None:
        """There will be no descriptors, but planning goes on so that every cause is found."""
        self.say(rule, at, message, fix, table=table)
        self._refused = True

    def add_refusal(self, finding: Finding) -> None:
        self.add(finding)
        self._refused = True

    def withdraw(self, field: str | None) -> None:
        """Take back what was said of a key, to say something else."""
        self._tables = {found: tables for found, tables in self._tables.items() if found.field != field}

    def stop_if_refused(self) -> None:
        if self._refused:
            raise InputError(*self.findings)

    @property
    def findings(self) -> list[Finding]:
        return [_naming(finding, list(tables)) for finding, tables in self._tables.items()]


def _naming(finding: Finding, tables: list[str]) -> Finding:
    if not tables:
        return finding
    named = f"{'tables' if len(tables) > 1 else 'table'} {listed(tables)}"
    return replace(
        finding, message=finding.message.replace(TABLES, named), table=None if tables[1:] else tables[0]
    )


class PlannedTable(NamedTuple):
    id: int
    kind: Literal["sparse", "geo", "dense", "data_norm", "barrier"]
    parameters: tuple[Variable, ...]
    fields: Fields
    at: Location
    """The line to blame for a value that has none of its own."""


class TrainerPlan(NamedTuple):
    """One program's input to the trainer factory."""

    options: Fields
    """The plain keys of `opt_info`."""
    tables: dict[str, Any] | None = None
    """Its entry in `program_configs`."""
    dense_names: dict[int, list[str]] | None = None
    """One-PS: `dense_table_config`."""
    worker: Message = None
    """PSLib: its `DownpourTrainerParameter`."""


class DescriptorPlan(NamedTuple):
    """All settings of a job, before they become messages."""

    request: PlanRequest
    dialect: Dialect
    mode: Mode
    tables: list[PlannedTable]
    shared: Fields
    """The rest of the `PSParameter`."""
    trainers: list[TrainerPlan]
    at: Location
    """The line that chooses the mode or the worker."""
    geo_step: int = 0
    optimizer: Optimizer | None = None
    base: Message = None
    """PSLib: the content of `fleet_desc_file`."""


def not_a_table(
    request: PlanRequest, name: str, tables: Collection[str], others: Collection[str] = ()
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


def drop_unmatched_sections(
    request: PlanRequest, tables: Collection[str], others: Collection[str] = ()
) -> None:
    """`others` are the keys that may stand beside the table sections."""
    for name, section in request.strategy.tables.items():
        if name not in tables:
            cause, fix = not_a_table(request, name, tables, others)
            request.say(rules.SECTION_DROPPED, section.at, f"{cause}, so this section is dropped.", fix)


def name_list(request: PlanRequest, key: str) -> Setting:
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
