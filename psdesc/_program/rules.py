"""Findings about reading a program."""

from psdesc._base.findings import Rule

PROGRAM_ASSUMPTION = Rule(
    "program-assumption",
    "note",
    "The program does not record something, so psdesc assumed it.",
    "Initializers live in the startup program, and Paddle 1.8 does not mark parameters. Give a folder with "
    "`main.pb` and `startup.pb`, saved after `minimize`, and nothing needs assuming.",
)
