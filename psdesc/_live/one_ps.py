"""A job of `paddle.distributed.fleet`."""

from typing import Any

from psdesc._base.arguments import Cluster
from psdesc._catalog.optimizers import FIRST_STEP_ONLY, NEEDS_CODE, SCHEDULERS
from psdesc._descriptors.job import Descriptors
from psdesc._live.job import LiveJob
from psdesc._program.live import fleet_programs, rewritten
from psdesc._program.model import Model
from psdesc._program.reader import read_model
from psdesc._strategy.live import settings_of


class OnePsJob(LiveJob):
    dialect = "one_ps"

    def __init__(self, runtime: Any) -> None:
        self._runtime, self._pairs = runtime, fleet_programs(runtime)
        self._strategy = runtime.context["user_defined_strategy"]
        roles, heter = runtime.role_maker, runtime.is_heter_ps_mode
        self.cluster = Cluster(
            servers=len(runtime.endpoints),
            trainers=roles._worker_num(),
            heter_trainers=len(roles._get_heter_worker_endpoints()) if heter else 0,
        )
        self.rank = runtime.role_id
        self.started = runtime._server is not None or runtime._send_ctx is not None
        self.password = self._strategy.fs_client_param.passwd
        self.mode = settings_of(self._strategy)["runner"]["sync_mode"]
        if self.mode in ("async", "heter"):
            self.mode = "heter" if heter else "async"
        # A heter trainer runs a pipeline over sections of the program, which no file describes.
        trains = roles._is_worker() and not heter
        self.trainer_programs = [rewritten(main) for main, _ in self._pairs] if trains else []

    def model(self) -> Model:
        return read_model(self._pairs)

    def settings(self) -> dict[str, Any]:
        settings = settings_of(self._strategy)
        settings["runner"]["sync_mode"] = self.mode
        # The TrainerDesc is taken from the program here, whatever classes the strategy names.
        settings.findings = ()
        # The ops show only a scheduler's first rate, and not that there is one.
        scheduler = getattr(self._pairs[0][0], "lr_scheduler", None)
        known = (*SCHEDULERS, *FIRST_STEP_ONLY, *NEEDS_CODE)
        if scheduler is not None:
            name = next(
                (kind.__name__ for kind in type(scheduler).__mro__ if kind.__name__ in known), NEEDS_CODE[0]
            )
            settings["hyper_parameters"]["optimizer"] = {"lr_scheduler": {"class": name}}
        return settings

    def _table_texts(self) -> dict[str, str]:
        builder, texts = self._runtime.ps_desc_builder, {}
        untouched = builder.ps_desc
        try:
            # Each call adds its tables to the builder's one message.
            for role in ("server", "worker"):
                builder.ps_desc = type(untouched)()
                texts[f"{role}.prototxt"] = getattr(builder, f"build_{role}_desc")()
        finally:
            builder.ps_desc = untouched
        return texts

    def _install_tables(self, descriptors: Descriptors) -> None:
        assert descriptors.server and descriptors.worker
        builder = self._runtime.ps_desc_builder
        server, worker = self._text(descriptors.server), self._text(descriptors.worker)
        builder.build_server_desc, builder.build_worker_desc = (lambda: server), (lambda: worker)
        # Paddle's own methods note these on the way: for loading by name, and for geo's barrier.
        tables = descriptors.server_tables
        builder.sparse_table_maps = {
            table.name: table.id for table in tables if table.kind in ("sparse", "geo")
        }
        builder.barrier_table_id = next(
            (t.id for t in tables if t.kind == "barrier"), len(builder.tables) - 1
        )
