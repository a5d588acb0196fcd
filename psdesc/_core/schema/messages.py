"""Message classes, from compiled file descriptors in a private pool.

Generated `_pb2` code would refuse older protobuf runtimes, and the default pool is shared with Paddle.
"""

import functools
import threading
from pathlib import Path
from typing import Any, Literal, TypeAlias

from google.protobuf import descriptor_pool, message_factory

Message: TypeAlias = Any
"""Classes that are built at run time have no static fields."""
Schema = Literal["one_ps", "pslib", "trainer", "data_feed", "program"]

ROOTS: dict[Schema, str] = {
    "one_ps": "PSParameter",
    "pslib": "PSParameter",
    "data_feed": "DataFeedDesc",
    "program": "ProgramDesc",
    "trainer": "TrainerDesc",
}
"""A schema comes after those that it imports."""


_BUILDING = threading.Lock()


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for schema in ROOTS:
        pool.AddSerializedFile((Path(__file__).parent / "compiled" / f"{schema}.binpb").read_bytes())
    return pool


@functools.cache
def message_class(schema: Schema, name: str | None = None) -> Any:
    """The class of message `name`, by default the one that a whole file holds."""
    # Two threads could each build a pool, and protobuf crashes on the classes of the one that is dropped.
    with _BUILDING:
        descriptor = _pool().FindMessageTypeByName(f"psdesc.{schema}.{name or ROOTS[schema]}")
        return message_factory.GetMessageClass(descriptor)


def new_message(schema: Schema, name: str | None = None) -> Message:
    return message_class(schema, name)()


def is_repeated(field: Any) -> bool:
    # protobuf 5 has only `label`, and protobuf 7 only `is_repeated`.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def is_required(field: Any) -> bool:
    return bool(field.is_required if hasattr(field, "is_required") else field.label == field.LABEL_REQUIRED)


# Where the text formats of Paddle's releases differ. `proto/` uses the 2.6 spellings.
Target = Literal["2.6", "3.0", "3.3"]
TARGETS: tuple[Target, ...] = ("2.6", "3.0", "3.3")
"""3.0 and 3.3 have the same descriptors. Only 3.0's CPU wheel still has a parameter server."""

FIELDS_RENAMED_IN_3 = {
    "table_denpendency_map": "table_dependency_map",
    "lod_tensor": "dense_tensor",
    "lod_level": "legacy_lod_level",
}
ENUM_VALUES_RENAMED_IN_3 = {"LOD_TENSOR": "DENSE_TENSOR", "LOD_TENSOR_ARRAY": "DENSE_TENSOR_ARRAY"}
FIELDS_NEW_IN_3 = frozenset({"use_gpu_graph"})
