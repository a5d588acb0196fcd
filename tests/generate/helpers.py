import json

from google.protobuf import text_format

import psdesc
from psdesc._core.schema.messages import new_message
from tests.support import CORPUS, read_case

SCHEMAS = {"worker": "one_ps", "server": "one_ps", "fleet": "pslib", "trainer": "trainer"}


def generate_case(name, **options):
    """`name` is `suite/case`."""
    folder = CORPUS / name
    case = read_case(folder)
    loss = case["loss"]
    if not isinstance(loss, str):
        loss = [f"{index}:{name}" for index, name in zip(case["loss_program"], loss, strict=True)]
    shape = {key: case[key] for key in ("servers", "trainers", "heter_trainers", "rank") if key in case}
    stage = "program" if case.get("needs_program") else "forward"
    options = {"strategy": folder / "strategy.yaml", "loss": loss, **shape, **options}
    return psdesc.generate(folder / stage, **options)


def message(generated, role):
    return text_format.Parse(generated.files[f"{role}.prototxt"], new_message(SCHEMAS[role]))


def tables(generated):
    role = "server" if "server.prototxt" in generated.files else "fleet"
    return message(generated, role).server_param.downpour_server_param.downpour_table_param


def read_opt_info(folder):
    def integer_keys(pairs):
        by_id = ("cond2denseid", "dependency_map", "dense_table_config")
        return {k: {int(i): x for i, x in v.items()} if k in by_id and v else v for k, v in pairs}

    opt_info = json.loads((folder / "opt_info.json").read_text(), object_pairs_hook=integer_keys)
    if opt_info.get("fleet_desc"):
        opt_info["fleet_desc"] = folder / opt_info["fleet_desc"]
    return opt_info
