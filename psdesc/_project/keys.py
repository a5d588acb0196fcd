"""Every key of the project file."""

from psdesc._base.limits import CLUSTER_ROLES
from psdesc._base.settings import Key, Section
from psdesc._schema.messages import TARGETS

FORMAT_VERSION = 1
_COUNT = range(1, CLUSTER_ROLES + 1)

JOB_KEYS = Section(
    {
        "program": Key(
            "string", "A folder with main.pb, a ProgramDesc file, model.py:build or a PaddleRec folder."
        ),
        "strategy": Key("string", "The strategy YAML."),
        "baseline": Key(
            "string", "The folder of accepted descriptors; by default the job's name in `baselines`."
        ),
        "servers": Key("integer", "1 by default.", bounds=_COUNT),
        "trainers": Key("integer", "1 by default.", bounds=_COUNT),
        "heter_trainers": Key("integer", "0 by default.", bounds=range(CLUSTER_ROLES + 1)),
        "loss": Key(
            "string",
            "NAME, or INDEX:NAME with several programs; needed where the program does not show it.",
            many=True,
        ),
        "slots": Key("string", "The feeds, in the data's order.", many=True),
        "data": Key("string", "MultiSlot text to validate and to smoke-train on."),
        "target": Key("string", "The Paddle release to write for; 2.6 by default.", choices=TARGETS),
        "as_written": Key("boolean", "Write what the strategy asks for, even where Paddle would not."),
        "smoke": Key("boolean", "False leaves the job out of smoke runs."),
        "ignore": Key(
            "string", "Rules to ignore: RULE for the whole job, or RULE:TABLE for one table.", many=True
        ),
    },
    "One program with one strategy on one cluster. Paths are relative to this file.",
)
PROJECT_KEYS = Section(
    {
        "format_version": Key(
            "integer", f"The version of this file's format: {FORMAT_VERSION}.", bounds=range(1, 2**31)
        ),
        "baselines": Key("string", "The folder of baselines; `baselines` by default."),
        "defaults": Section(JOB_KEYS.keys, "Keys that every job has unless it sets them itself."),
        "jobs": Section({}, "The jobs, by name.", named=JOB_KEYS),
    },
    "A psdesc project.",
)
