"""A job of PSLib's fleet."""

from typing import Any

from google.protobuf import text_format

from psdesc._base.arguments import Cluster
from psdesc._descriptors.job import Descriptors
from psdesc._live.job import LiveJob
from psdesc._program.model import Model
from psdesc._program.reader import read_model

PSLIB_MODULE = "paddle.incubate.distributed.fleet.parameter_server.pslib"


class PslibJob(LiveJob):
    dialect = "pslib"

    def __init__(self, fleet: Any) -> None:
        self._fleet, self._desc = fleet, fleet._opt_info["fleet_desc"]
        self.mode = "async"
        self.cluster = Cluster(servers=max(1, fleet.server_num()), trainers=fleet.worker_num())
        self.rank = fleet._opt_info["mpi_rank"]
        self.started = hasattr(fleet, "_dist_desc_str")
        self.password = self._desc.fs_client_param.passwd
        self.trainer_programs = list({id(program): program for program in fleet._main_programs}.values())

    def model(self) -> Model:
        return read_model(self.trainer_programs)

    def settings(self) -> dict[str, Any]:
        return {"runner": {"dialect": "pslib"}, "pslib": self._fleet._optimizer._strategy}

    def _table_texts(self) -> dict[str, str]:
        return {"fleet.prototxt": text_format.MessageToString(self._desc)}

    def _install_tables(self, descriptors: Descriptors) -> None:
        assert descriptors.fleet
        # The fleet and every program's `_fleet_opt` hold this one message.
        self._desc.CopyFrom(text_format.Parse(self._text(descriptors.fleet), type(self._desc)()))
