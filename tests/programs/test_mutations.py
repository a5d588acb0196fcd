"""However a program is damaged, `generate` gives a result or a `PsdescError`."""

import contextlib
import os
import random

import pytest
from google.protobuf import text_format

import psdesc
from psdesc._core.schema.messages import is_repeated
from tests.programs.helpers import read_desc
from tests.support import CORPUS

ROUNDS = int(os.environ.get("PSDESC_MUTATIONS", "60"))
CASES = [
    "one_ps/one_slot_async_adam/program",
    "one_ps/data_norm_geo/forward",
    "one_ps/gpubox_defaults/forward",
    "one_ps/crash_own_while_loop_async/forward",
    "one_ps/param_options/program",
    "pslib/multi_task/forward",
    "pslib/pull_sparse/program",
]
NUMBERS = [0, 1, -1, 2, 3, 5, 256, 257, 2**31 - 1, -(2**31), 2**62]
REALS = [0.0, -1.0, 1e38, float("inf"), float("nan")]
WORDS = [
    "",
    "W",
    "Ids",
    "Out",
    "Param",
    "op_role",
    "sub_block",
    "value",
    "col",
    "feed",
    "while",
    "sgd",
    "\u540d\n",
]


def mutate_bytes(desc, rng):
    data = bytearray(desc.SerializeToString())
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        # Most changes of length do not parse, so most keep it.
        length = 1 if rng.random() < 0.9 else rng.randint(0, 40)
        data[at : at + length] = rng.randbytes(1)
    return bytes(data)


def mutate_text(desc, rng):
    lines = text_format.MessageToString(desc).splitlines()
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(lines))
        name = lines[at].partition(":")[0]
        value = rng.choice(
            [*NUMBERS, *REALS, *(f'"{word}"' for word in WORDS), rng.choice(lines).partition(":")[2]]
        )
        lines[at : at + 1] = rng.choice([[], [lines[at]] * 2, [rng.choice(lines)], [f"{name}: {value}"]])
    return "\n".join(lines).encode()


def places(message):
    for field, content in message.ListFields():
        yield message, field
        if field.message_type:
            for child in content if is_repeated(field) else [content]:
                yield from places(child)


def mutate_fields(desc, rng):
    """These all parse, so they reach the planner and the validator."""
    found = list(places(desc))
    names = [var.name for block in desc.blocks for var in block.vars]
    for message, field in rng.sample(found, max(3, len(found) // rng.choice([30, 100, 300]))):
        content = getattr(message, field.name)
        kinds = {field.CPPTYPE_STRING: WORDS + names, field.CPPTYPE_FLOAT: REALS, field.CPPTYPE_DOUBLE: REALS}
        value = rng.choice(kinds.get(field.cpp_type, NUMBERS))
        with contextlib.suppress(ValueError, TypeError):
            if is_repeated(field) and content and (field.message_type or rng.random() < 0.5):
                del content[rng.randrange(len(content))]
            elif is_repeated(field):
                content[:1] = [value]
            elif not field.message_type:
                setattr(message, field.name, value)
    return desc.SerializePartialToString()


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_text, mutate_fields])
@pytest.mark.parametrize("case", CASES)
def test_a_damaged_program_never_gives_a_traceback(case, mutate, tmp_path):
    source, outcomes = CORPUS / case, set()
    for seed in range(ROUNDS // 4 if mutate is mutate_text else ROUNDS):
        rng = random.Random(f"{case} {seed}")
        damaged = rng.choice(["main.pb", "main.pb", "startup.pb"])
        for name in ("main.pb", "startup.pb"):
            data = mutate(read_desc(source / name), rng) if name == damaged else (source / name).read_bytes()
            (tmp_path / name).write_bytes(data)
        try:
            psdesc.generate(tmp_path, source.parent / "strategy.yaml", as_written=seed % 2 == 1)
            outcomes.add("result")
        except psdesc.PsdescError as error:
            assert str(error), seed
            outcomes.add("error")
    assert "error" in outcomes and (mutate is mutate_text or "result" in outcomes)
