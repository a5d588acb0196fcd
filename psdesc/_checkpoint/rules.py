"""What reading a checkpoint can find. `damage.py` says which kinds of damage each rule stands for."""

from psdesc._core.findings import Rule

CHECKPOINT_FILES = Rule(
    "checkpoint-files",
    "error",
    "A checkpoint does not have the files that a table loads.",
    "Tables are matched by id alone. A sparse table wants `shard_num` files; otherwise Paddle logs a refusal "
    "and trains on with an empty table. A dense table without its files kills the server.",
)
CHECKPOINT_DAMAGED = Rule(
    "checkpoint-damaged",
    "error",
    "A file of a checkpoint is cut short or corrupt, or holds the keys of another shard.",
    "Paddle checks almost nothing as it loads, so such a file gives wrong weights without a word. Copy it "
    "again, or use an earlier checkpoint.",
)
CHECKPOINT_ROWS = Rule(
    "checkpoint-rows",
    "error",
    "A checkpoint's rows are not laid out as the table's are.",
    "Paddle reads columns by position and does not check the width of a sparse row: a short one loads "
    "shifted, and a long one overruns memory. Dense lines of the wrong width abort the server.",
)
CHECKPOINT_STRAY = Rule(
    "checkpoint-stray",
    "error",
    "A table is whole, but Paddle would not load it as it lies.",
    "Paddle counts every plain file in a table's folder as a part, unpacks a part by its suffix, and stops "
    "at a blank line. `migrate` and an export read such a table rightly, so they only warn.",
)
CHECKPOINT_NOT_FINITE = Rule(
    "checkpoint-not-finite",
    "error",
    "A checkpoint holds NaN or infinity.",
    "Each sample that reads such a value gets a loss that is not finite, and spreads it to the dense "
    "weights. Use an earlier checkpoint. `migrate` and an export copy the value, with a warning.",
)
CHECKPOINT_KEY_TWICE = Rule(
    "checkpoint-key-twice",
    "warning",
    "A sparse table has two rows for one key.",
    "Paddle saves each key once, so something else has changed the file. A load keeps the last row.",
)
CHECKPOINT_UNUSED = Rule(
    "checkpoint-unused",
    "warning",
    "A checkpoint holds a table that the job does not load.",
    "Removing a table shifts the ids of the later ones, which then load their neighbours' rows.",
)
CHECKPOINT_INFERENCE = Rule(
    "checkpoint-inference",
    "warning",
    "A checkpoint was written by `save_inference_model`.",
    "Its dense weights lie in `dnn_plugin/` by name, without the optimizer's state. `load_inference_model` "
    "reads it, `init_server` takes only its sparse tables, and `load_model` kills the server.",
)
CHECKPOINT_UNCHECKED = Rule(
    "checkpoint-unchecked",
    "warning",
    "A part of a checkpoint could not be checked.",
    "No full row was found, or the files are in a format that psdesc does not read. That part may still "
    "load wrongly.",
)
CHECKPOINT_SAMPLED = Rule(
    "checkpoint-sampled",
    "note",
    "Only a sample of a large checkpoint was read.",
    "Damage in the rest would go unseen. `psdesc inspect` reads every row.",
)
CHECKPOINT_PARTIAL = Rule(
    "checkpoint-partial",
    "warning",
    "A save is a base or a delta, which hold only some rows.",
    "Save modes 1 and 2 write for serving, in the layout of a checkpoint. Paddle loads them without a word, "
    "and a job that trains on from one has lost the other rows. `migrate` keeps the kind.",
)
CHECKPOINT_RECORD = Rule(
    "checkpoint-record",
    "warning",
    "A checkpoint's record is damaged, is of a later release, or is that of another save.",
    "Paddle leaves the record in place when it saves into the same folder again. psdesc then goes by the "
    "files alone, and a command that needs the recorded job fails. `psdesc record` writes a new one.",
)
CHECKPOINT_DONEFILE = Rule(
    "checkpoint-donefile",
    "error",
    "A donefile of PaddleRec's online trainer is damaged, or lists a save that is not there.",
    "The trainer resumes from the path in the last line of `donefile.txt`, and serving merges the last base "
    "with the deltas that have its key. An older save that was deleted is no fault.",
)
