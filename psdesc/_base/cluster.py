from dataclasses import asdict, dataclass

from psdesc._base.errors import cannot_run
from psdesc._base.limits import CLUSTER_ROLES


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """How many processes of each role a job runs on."""

    servers: int = 1
    trainers: int = 1
    heter_trainers: int = 0

    def __post_init__(self) -> None:
        for role, count in asdict(self).items():
            least = 0 if role == "heter_trainers" else 1
            if type(count) is not int or not least <= count <= CLUSTER_ROLES:
                raise cannot_run(
                    f"`{role}` must be a whole number from {least} to {CLUSTER_ROLES:,}, not {count!r}."
                )
