"""Findings of the trainer factory."""

from psdesc._core.findings import Rule

OPTION_REFUSED = Rule(
    "trainer-option-refused",
    "error",
    "Paddle's trainer factory raises on these options.",
    "A class name is unknown, a value has the wrong type, the lists of `copy_table` do not pair up, or a "
    "Downpour worker has no tables to work from.",
)
OPTION_DROPPED = Rule(
    "trainer-option-dropped",
    "warning",
    "A trainer option does not reach the TrainerDesc.",
    "`worker_skipped_ops` is never read. `local_tables` and `async_tables` work only for the last sparse "
    "table under DownpourSGDOPT, which ignores `worker_class`. Only DownpourSGD writes the multi-task tag "
    "map. `use_cvm` and its companions need a `fleet_desc`. `as_written` honours what a worker can do.",
)
TRAINER_BROKEN = Rule(
    "trainer-cannot-learn",
    "error",
    "`create_trainer_desc` returns what Paddle would, and that worker cannot train.",
    "DownpourSGDOPT without `loss_names` runs no ops; a program that is missing from `program_configs` gets "
    "no dense tables; and a table's dimensions come from the server table at the same position, not the one "
    "with the same id.",
)
