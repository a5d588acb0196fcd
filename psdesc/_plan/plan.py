"""What the descriptors will say, with the origin of each value."""

from typing import Any, Literal, NamedTuple

from psdesc._base.arguments import Cluster
from psdesc._base.findings import Location
from psdesc._base.settings import Setting
from psdesc._catalog.optimizers import Optimizer
from psdesc._catalog.tables import Dialect, Mode, Service
from psdesc._plan.remarks import Remarks
from psdesc._program.graph import Variable
from psdesc._program.model import Model
from psdesc._schema.messages import Message, Target
from psdesc._strategy.reader import Strategy

Fields = dict[str, Setting]
"""By dotted path within a message."""


def derived(value: Any, why: str, at: Location | None = None) -> Setting:
    return Setting(value, "derived", at or Location(), why)


def service_fields(service: Service) -> Fields:
    values: dict[str, Any] = {name: value for name, value in service._asdict().items() if value}
    if service.service_class:
        values |= {"start_server_port": 0, "server_thread_num": 12}
    return {f"server_param.downpour_server_param.service_param.{k}": Setting(v) for k, v in values.items()}


class Request(NamedTuple):
    """Everything that a plan is made from."""

    model: Model
    strategy: Strategy
    cluster: Cluster
    remarks: Remarks
    rank: int = 0
    target: Target = "2.6"
    as_written: bool = False


class TablePlan(NamedTuple):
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


class Plan(NamedTuple):
    """All settings of a job, before they become messages."""

    request: Request
    dialect: Dialect
    mode: Mode
    tables: list[TablePlan]
    shared: Fields
    """The rest of the `PSParameter`."""
    trainers: list[TrainerPlan]
    at: Location
    """The line that chooses the mode or the worker."""
    geo_step: int = 0
    optimizer: Optimizer | None = None
    base: Message = None
    """PSLib: the content of `fleet_desc_file`."""
