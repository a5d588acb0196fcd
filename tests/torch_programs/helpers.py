"""Small modules, and what the generator makes of them."""

import torch
from google.protobuf import text_format
from torch import nn
from torch.nn import functional

import psdesc
from psdesc._core.schema.messages import new_message
from psdesc._model.reader import read_model
from psdesc._model.tables import pslib_tables

ONE_PS = {
    "runner": {"sync_mode": "async"},
    "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.001}},
}
PSLIB = {
    "runner": {"dialect": "pslib"},
    "pslib": {"use_cvm": False, "dense_table": {"dense_learning_rate": 0.001}},
}
IDS, CLICK = torch.tensor([3, 1, 4, 1]), torch.tensor([0, 1, 1, 0])


def module_of(forward, **members):
    """A module with these layers, parameters and tensors, whose `forward` is the given function."""
    module = type("Net", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def table(width=4, rows=50, **options):
    return nn.Embedding(rows, width, sparse=True, **options)


def bag(width=4, rows=50, **options):
    return nn.EmbeddingBag(rows, width, sparse=True, **options)


def log_loss(scores, click):
    return functional.binary_cross_entropy_with_logits(scores.reshape(len(click), -1).sum(1), click.float())


def program_of(module, inputs, **options):
    return read_model((module, inputs), **options).programs[0]


def parse(text, schema):
    return text_format.Parse(text, new_message(schema))


def one_ps_tables(module, inputs, **options):
    """Each table's name with its width or size, by id; and the findings."""
    generated = psdesc.generate((module, inputs), ONE_PS, **options)
    server = parse(generated.files["server.prototxt"], "one_ps").server_param.downpour_server_param
    common = [table.common for table in server.downpour_table_param][:-1]
    sizes = [(x.table_name, x.table_num if x.table_name == "MergedDense" else x.table_dim) for x in common]
    return sizes, generated.findings


def pslib_trainer(module, inputs):
    generated = psdesc.generate((module, inputs), PSLIB)
    return parse(generated.files["fleet.prototxt"], "pslib").trainer_param[0]


def slots_by_table(module, inputs):
    """By the inputs' own names."""
    return [[slot.ids for slot in use.slots] for use in pslib_tables(read_model((module, inputs)))[0].sparse]
