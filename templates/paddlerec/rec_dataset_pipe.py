"""A `pipe_command` for a PaddleRec model whose only reader is a `RecDataset`.

Put it beside the config. It runs the reader that `runner.train_reader_path` names on standard input, and
prints each example as a MultiSlot line. PaddleRec's trainers add the two arguments.
"""

import contextlib
import importlib
import sys
from pathlib import Path

import numpy as np

config_file, helpers = sys.argv[1:3]
folder = Path(config_file).resolve().parent
sys.path += [str(folder), helpers]
output = sys.stdout

# Whatever else a reader prints would be taken for data.
with contextlib.redirect_stdout(sys.stderr):
    config = importlib.import_module("common_ps").YamlHelper().load_yaml(config_file)
    config["config_abs_dir"] = str(folder)
    reader = importlib.import_module(config["runner.train_reader_path"])
    for example in reader.RecDataset(["/dev/stdin"], config=config):
        slots = [np.ravel(values).tolist() for values in example]
        output.write(" ".join(str(word) for slot in slots for word in (len(slot), *slot)) + "\n")
