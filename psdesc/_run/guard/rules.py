"""Findings about the loads and saves of a running job."""

from psdesc._core.findings import Rule

LOAD_PATH = Rule(
    "load-path",
    "error",
    "A load names a folder from which Paddle reads nothing.",
    "Paddle only logs that it finds no sparse table, and trains on with it empty. A missing dense table "
    "kills the server. A path with a space or a shell's punctuation is never found.",
)
LOAD_UNCHECKED = Rule(
    "load-unchecked",
    "warning",
    "`attach` could not look at a checkpoint, and let the load go on.",
    "The folder lies on the servers' machines alone, or the Hadoop client failed. A job that may be sound "
    "is not stopped for that. `psdesc diff CHECKPOINT BASELINE` compares the two wherever the folder is.",
)
SAVE_UNRECORDED = Rule(
    "save-unrecorded",
    "warning",
    "A save got no record of its job.",
    "The job goes on. A later load is judged by the files alone, which do not show the order of the inputs. "
    "`psdesc record` adds the record afterwards.",
)
WARM_START_LOSES_DENSE = Rule(
    "warm-start-loses-dense",
    "error",
    "`init_server(folder)` loads the sparse tables, and nothing loads the dense weights.",
    "The job goes on from trained embeddings under untrained layers, and exits 0. To take only the "
    "embeddings on purpose, name them in `init_server(folder, var_names)`.",
)
