"""Findings about reading a program."""

from psdesc._base.findings import Rule

PROGRAM_ASSUMPTION = Rule(
    "program-assumption",
    "note",
    "The program does not record something, so psdesc assumed it.",
    "Initializers live in the startup program, and Paddle 1.8 does not mark parameters. Give a folder with "
    "`main.pb` and `startup.pb`, saved after `minimize`, and nothing needs assuming.",
)
MODEL_NOT_BUILT = Rule(
    "model-not-built",
    "error",
    "The code of a PaddleRec model raised an exception while it built the network.",
    "psdesc calls `StaticModel(config)`, `create_feeds()` and `net(feeds)`, as PaddleRec's trainers do, so "
    "they would stop at the same line. A key that the config lacks reads as None.",
)
SLOTS_NOT_SAVED = Rule(
    "slots-not-saved",
    "note",
    "A program was exported without the order of its feeds.",
    "A `ProgramDesc` does not keep that order, and the one in which the feeds were declared need not be the "
    "data's. Only `--data` and the DataFeedDesc need it; give `slots` to the export, or `--slots` later.",
)
