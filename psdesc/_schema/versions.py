"""Where the text formats of Paddle's releases differ. `proto/` uses the 2.6 spellings."""

from typing import Literal

Target = Literal["2.6", "3.3"]
TARGETS: tuple[Target, ...] = ("2.6", "3.3")

FIELDS_RENAMED_IN_3 = {
    "table_denpendency_map": "table_dependency_map",
    "lod_tensor": "dense_tensor",
    "lod_level": "legacy_lod_level",
}
ENUM_VALUES_RENAMED_IN_3 = {"LOD_TENSOR": "DENSE_TENSOR", "LOD_TENSOR_ARRAY": "DENSE_TENSOR_ARRAY"}
FIELDS_NEW_IN_3 = frozenset({"use_gpu_graph"})
