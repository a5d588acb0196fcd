"""What each of PaddleRec's trainer scripts reads, and a config as one of them is launched with it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._core.arguments import PaddleRecTrainer
from psdesc._core.findings import Location
from psdesc._core.settings import Values

HELPERS = "tools/utils/static_ps"
AUC_STATISTICS = ("stat_pos", "stat_neg", "batch_stat_pos", "batch_stat_neg")
_OF_A_DATASET = ("train_data_dir", "train_reader_path", "pipe_command", "train_batch_size", "thread_num")
_DATASETS = ("QueueDataset", "InmemoryDataset")


class TrainerScript(NamedTuple):
    script: str
    keys: tuple[str, ...]
    """Under `runner`, and without a default."""
    attributes: tuple[str, ...]
    """Of the `StaticModel`."""
    reader_types: tuple[str, ...] = ()
    """Those that it trains on, its default first."""
    online: bool = False
    """It keeps `table_parameters`, calls `create_feeds` once, and reads a folder for each pass of a day."""
    data_key: str = "train_data_dir"

    @property
    def follows_the_config(self) -> bool:
        """Whether it looks for the data, and for the reader of `train_reader_path`, beside the config."""
        return "train_reader_path" in self.keys


BATCH = TrainerScript(
    "static_ps_trainer.py",
    (*_OF_A_DATASET, "epochs", "print_interval", "use_gpu", "sync_mode"),
    ("inference_target_var",),
    _DATASETS,
)
GPUBOX = TrainerScript(
    "static_gpubox_trainer.py", (*_OF_A_DATASET, "epochs", "use_gpu", "sync_mode"), ("inference_target_var",)
)
ONLINE = TrainerScript(
    "static_ps_online_trainer.py",
    (
        *("train_data_dir", "pipe_command", "start_day", "end_day", "model_save_path"),
        *("print_interval", "use_gpu", "sync_mode"),
    ),
    ("inference_feed_vars", "inference_target_var", "thread_stat_var_names", "metric_list", "metric_types"),
    ("InMemoryDataset",),
    online=True,
)
FEDERATED = BATCH._replace(script="static_fl_trainer.py")
OFFLINE_INFER = TrainerScript(
    "static_ps_offline_infer.py",
    (
        "data_dir",
        "pipe_command",
        "batch_size",
        "thread_num",
        "init_model_path",
        "print_interval",
        "sync_mode",
    ),
    ("all_vars",),
    data_key="data_dir",
)
SCRIPTS = {trainer.script: trainer for trainer in (BATCH, GPUBOX, ONLINE, FEDERATED, OFFLINE_INFER)}
TRAINERS: dict[PaddleRecTrainer, TrainerScript] = {"batch": BATCH, "gpubox": GPUBOX, "online": ONLINE}
"""Those that `--paddlerec-trainer` can name."""


class Setup(NamedTuple):
    """A trainer script, its config, and where it starts."""

    trainer: TrainerScript
    config: Mapping[str, Any]
    """The flat one."""
    values: Values
    """The same config, for its lines."""
    folder: Path
    """Of the config, and so of the model."""
    cwd: Path = Path()
    python: str = "python"
    """How a command names the trainer's interpreter."""
    root: Path = Path("/")
    """Where this process finds the launch's absolute paths."""

    def get(self, key: str, default: Any = None) -> Any:
        """Of a key under `runner`."""
        return self.config.get(f"runner.{key}", default)

    def is_on(self, key: str) -> bool:
        return str(self.get(key)).lower() in ("true", "1")

    def at(self, key: str) -> Location:
        unknown = (each.at for each in self.values.unknown if each.at.field == f"runner.{key}")
        return next(unknown, self.values.where(f"runner.{key}"))

    def changed(self, settings: Mapping[str, object]) -> "Setup":
        return self._replace(config={**self.config, **{f"runner.{k}": v for k, v in settings.items()}})

    def path(self, written: str, base: Path | None = None) -> Path:
        """A relative one starts from `base`, or else from the launch's folder."""
        return self.root / written.lstrip("/") if written.startswith("/") else (base or self.cwd) / written

    def shown(self, path: Path) -> str:
        """As seen from the launch's folder."""
        return os.path.relpath(path, self.cwd)
