from google.protobuf import text_format

from psdesc._core.schema.messages import message_class, new_message
from tests.support import CORPUS

PROGRAMS = CORPUS / "programs"
RELEASES = ["paddle-1.8.5", "paddle-2.6.2", "paddle-3.3.1"]
STRATEGY = {
    "runner": {"sync_mode": "async"},
    "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.25}},
}


def server_tables(generated):
    message = text_format.Parse(generated.files["server.prototxt"], new_message("one_ps"))
    return message.server_param.downpour_server_param.downpour_table_param


def trained_parameters(generated):
    trainer = text_format.Parse(generated.files["trainer.prototxt"], new_message("trainer"))
    dense = {name for table in trainer.pull_dense_param.dense_table for name in table.dense_value_name}
    return dense | {
        t.common.table_name for t in server_tables(generated) if t.table_class == "MemorySparseTable"
    }


def read_desc(path):
    return message_class("program").FromString(path.read_bytes())


def descriptor_files(generated):
    """Without the model, to which `minimize` adds ops."""
    return {name: data for name, data in generated.files.items() if name != "model.jsonl"}
