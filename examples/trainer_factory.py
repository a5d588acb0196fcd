"""A trainer factory that calls the library: the TrainerDesc of a Downpour worker, from Paddle's `opt_info`.

python examples/trainer_factory.py
"""

import sys
from pathlib import Path

from google.protobuf import text_format

import psdesc

MODEL = Path(__file__).parent / "downpour_cvm"


def create_trainer(*, infer=False):
    generated = psdesc.generate(MODEL, MODEL / "strategy.yaml", servers=2, trainers=2)
    opt_info = {
        "trainer": "DistMultiTrainer",
        "device_worker": "DownpourSGD",
        "fleet_desc": generated.files["fleet.prototxt"].decode(),
        "program_id_to_worker": {"0": 0},
        "program_configs": {
            "0": {"pull_sparse": [0], "push_sparse": [0], "pull_dense": [1], "push_dense": [1]}
        },
        "use_cvm": True,
        "dump_slot": True,
        # Paddle would drop this without a word; `as_written` honours it.
        "worker_skipped_ops": ["auc"],
    }
    return psdesc.create_trainer_desc(
        opt_info,
        program_id="0",
        thread_num=4,
        infer=infer,
        as_written=True,
        on_finding=lambda finding: print(finding, file=sys.stderr),
    )


if __name__ == "__main__":
    print(text_format.MessageToString(create_trainer().downpour_param))
