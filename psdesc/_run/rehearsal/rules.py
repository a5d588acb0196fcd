"""Findings that only a launch shows."""

from psdesc._core.findings import Rule

FAILED = Rule(
    "launch-failed",
    "error",
    "A process of the launch raised, crashed or exited with an error.",
    "The message names the first one to fail. `fleetrun` exits 0 even when every trainer has raised. "
    "`--logs DIR` keeps what each role printed.",
)
HANG = Rule(
    "launch-hang",
    "error",
    "The launch stalls.",
    "Every process waits for another, as when only some trainers reach a barrier, a save or `init_worker`.",
)
CALL_ORDER = Rule(
    "launch-call-order",
    "error",
    "A call that fleet needs is missing, or out of order.",
    "Every role calls `fleet.init` and `minimize`. A server then calls `init_server` and `run_server`. A "
    "trainer runs the startup program, calls `init_worker`, trains, and calls `stop_worker`.",
)
COLLECTIVE = Rule(
    "launch-collective",
    "error",
    "A call that all trainers must make together is made by only some, or with gloo off.",
    "Fleet's saves, loads and `shrink` stand between two barriers of all trainers. With gloo on, a trainer "
    "that calls one alone dies or hangs. With gloo off, `global_shuffle` loses examples.",
)
LAUNCHER = Rule(
    "launch-launcher",
    "note",
    "The launch depends on which of Paddle's two launchers starts it.",
    "`--trainer_num` and `--trainers` go to the current launcher, which turns gloo on and waits for the "
    "servers to end. `--worker_num` and `--workers` go to the old one, which does neither.",
)
NO_BARRIER = Rule(
    "launch-no-barrier",
    "warning",
    "The trainers do not wait for the servers.",
    "`init_worker` fails on a server that does not listen yet, as while it loads a checkpoint. Paddle 2.6 "
    "waits in `minimize` unless `launch_barrier` is off; 3.0.0 never waits. Ignore this if your launcher "
    "starts the trainers only once the servers listen.",
)
NO_DATA = Rule(
    "launch-no-data",
    "error",
    "Files cannot be read, or a pass or a trainer gets no example.",
    "Paddle ends without an error on an empty file list, a file that is missing or cut short, or a reader "
    "that prints nothing. A trainer that is idle while others train is a warning.",
)
UNSTABLE_IDS = Rule(
    "reader-unstable-ids",
    "error",
    "The reader gives other ids for the same lines each time that it runs.",
    "Paddle starts a new reader for each file and each pass, and Python's `hash()` of a string differs in "
    "each. It is a warning where the ids look drawn at random, as negative samples are.",
)
DATA_SAMPLED = Rule(
    "launch-data-sampled",
    "note",
    "A rehearsal read only a part of the data, or loaded back only a part of a save.",
    "By default it reads what fits its time budget, spread over the files. `--all-data` reads everything.",
)
FROZEN = Rule(
    "launch-frozen",
    "error",
    "Parameters did not move in training.",
    "The script trains a program that pushes nothing, or its updates do not arrive. In async mode only "
    "`train_from_dataset` brings the servers' dense values back to the trainer.",
)
DIVERGES = Rule(
    "launch-diverges",
    "error",
    "The loss or a parameter became NaN or infinite, or the loss stays far above that of a constant guess.",
    "Paddle trains on regardless. The usual causes are a high learning rate and unscaled dense inputs. "
    "It is a warning where a longer run might still bring the loss down.",
)
LOAD = Rule(
    "launch-load",
    "error",
    "A warm start or a load is refused, or finds nothing.",
    "Paddle only logs a refusal and trains from nothing. On a missing dense table the server dies.",
)
SAVE = Rule(
    "launch-save",
    "error",
    "A save fails, or what it wrote does not load back as the same model.",
    "Paddle only logs a failed save. A file of the script's own in a table's folder makes a load fail.",
)
NOT_PASSED = Rule(
    "setting-not-passed",
    "error",
    "A setting of the strategy file did not reach Paddle.",
    "The script or its loader drops it, so the job runs on another value than the one that is written.",
)
CUT = Rule(
    "launch-cut",
    "note",
    "A rehearsal cut the script's loops short.",
    "A loop that trains runs for `--rounds` rounds, which over a range or a list include its last. It is a "
    "warning where the script had to be ended, since the code after the loop was then not reached.",
)
LITTLE_DATA = Rule(
    "launch-little-data",
    "note",
    "The sample was too small to show learning.",
    "The job ran and its parameters moved. To see the loss fall, give it more data or more `--rounds`.",
)
REMOTE = Rule(
    "launch-remote",
    "note",
    "The script tried to reach a remote path or another host.",
    "A rehearsal has only loopback. A path on HDFS or AFS lies in a local store that starts empty, unless "
    "`--map PREFIX=LOCAL` gives it a sample.",
)
UNISOLATED = Rule(
    "launch-unisolated",
    "warning",
    "The rehearsal ran without its protection.",
    "The system refused namespaces, and `--allow-unisolated` or PSDESC_ALLOW_UNISOLATED was given, so what "
    "the script wrote or deleted is real.",
)
