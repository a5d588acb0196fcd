"""`--vectors` on files as people have them."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import psdesc
from tests.migrate.jobs import lines_in
from tests.migrate.test_inspect import vectors_in
from tests.migrate.test_rows import by_name, job

KEYS = [3, 2**63 + 5, 41]
SIGNED = [3, 5 - 2**63, 41]
VALUES = (np.arange(24, dtype="f").reshape(3, 8) / 8 - 1).tolist()
NAMES = [f"v{n}" for n in range(8)]


def text(first=" ", between=None, *, keys=KEYS, header=None, wrap="{}", end="\n"):
    rows = [
        f"{k}{first}{wrap.format((between or first).join(map(str, v)))}"
        for k, v in zip(keys, VALUES, strict=False)
    ]
    return "".join(line + end for line in ([header] if header else []) + rows).encode()


def parquet(**columns):
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def numpy_file(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def spark_vector(values, indices=None):
    kind = pa.struct(
        [("type", pa.int8()), ("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
    )
    return pa.array([{"type": 1, "indices": indices, "values": row} for row in values], kind)


WORD2VEC = b"4 8\n</s>" + b" 0.5" * 8 + b" \n" + text(end=" \n")
READ = {
    "v.csv": text(","),
    "header.csv": text(",", header=",".join(["item id", *NAMES])),
    "excel.csv": b"\xef\xbb\xbf" + text(";", header=";".join(["key", *NAMES]), end="\r\n") + b";;;\r\n",
    "pandas.csv": text(",", header=",0,1,2,3,4,5,6,7"),
    "named_index.csv": text(",", header="id,0,1,2,3,4,5,6,7"),
    "lists.csv": text(",", ", ", header="key,vector", wrap='"[{}]"'),
    "v.tsv.gz": gzip.compress(text("\t", header="\t".join(["key", *NAMES]))),
    "hive": text("\t", ","),
    "v.vec": WORD2VEC,
    "signed.txt": text(keys=SIGNED),
    "mixed.txt": text(keys=[3, 2**63 + 5, "41.0"]),
    "signed.npz": numpy_file(np.savez, keys=SIGNED, vectors=VALUES),
    "als.snappy.parquet": parquet(id=SIGNED, features=VALUES, name=list("abc")),
    "columns.parquet": parquet(item=SIGNED, **dict(zip(NAMES, np.array(VALUES).T, strict=True))),
    "words.parquet": parquet(word=list(map(str, KEYS)), vector=spark_vector(VALUES)),
}
REFUSED = {
    "promises 1,000 vectors, and the file holds 4": WORD2VEC.replace(b"4 8", b"1000 8"),
    "promises 2 vectors": WORD2VEC.replace(b"4 8", b"2 8"),
    "a vector has 9 numbers, and a row of the table has 8": WORD2VEC.replace(b"4 8", b"4 9"),
    ":4: This line has 1 value after": text() + b"7 0.5\n",
    ":2: `shoe` is not a key": text(keys=[1, "shoe"]),
    ":1: `shoe` is not a key": text(keys=["shoe"]),
    "`1.23457e\\+18` was written as a float": text(keys=["1.23457e+18"]),
    ":1: `n/a` is not a number": text().replace(b"-1.0", b"n/a"),
    ":3: `x` is not a number": text().replace(b"1.875", b"x"),
    "`\\(1.0\\)` is not a number": text().replace(b" 1.0 ", b" (1.0) "),
    "not in the first column": text(",", header=",".join([*NAMES, "id"])),
    "header or a vector": text(",", header="0,1,2,3,4,5,6,7,8"),
    "key 41 holds NaN": text().replace(b"1.875", b"nan"),
    "UTF-16": text().decode().encode("utf-16"),
    "binary format": b"1 8\n3 " + bytes(32),
    "ended before": gzip.compress(text())[:-12],
    "holds no vector": b"",
    "vector of row 2 is null": parquet(key=SIGNED, vector=[VALUES[0], None, VALUES[0]]),
    "A vector has 7 numbers": parquet(key=[1, 2], vector=[VALUES[0], VALUES[1][:7]]),
    "not clear which": parquet(a=[1], b=[2], vector=VALUES[:1]),
    "not Spark's dense": parquet(key=[1], vector=spark_vector(VALUES[:1], list(range(8)))),
    "The keys are float64": parquet(key=[1.5], vector=VALUES[:1]),
    "cannot be read as Parquet": parquet(key=[1], vector=VALUES[:1])[:-20],
    "have 9 numbers": numpy_file(np.save, np.ones((2, 9))),
    "cannot be read as .npy": numpy_file(np.save, np.ones((2, 8)))[:-8],
    "not the arrays `keys` and `vectors`": numpy_file(np.savez, other=[1]),
}


@pytest.fixture(scope="module")
def new():
    return job()


def imported(new, source):
    psdesc.migrate(None, None, new, source.parent / "out", vectors={"emb": source}, validate=False)
    return vectors_in(new, source.parent / "out")


@pytest.mark.parametrize("name", READ)
def test_each_gives_the_same_rows(name, new, tmp_path):
    (tmp_path / name).write_bytes(READ[name])
    assert imported(new, tmp_path / name) == dict(zip(KEYS, VALUES, strict=True))


@pytest.mark.parametrize("cause", REFUSED)
def test_each_refusal_gives_its_own_cause(cause, new, tmp_path):
    (tmp_path / "v").write_bytes(REFUSED[cause])
    with pytest.raises(psdesc.InputError, match=cause):
        imported(new, tmp_path / "v")
    assert [path.name for path in tmp_path.iterdir()] == ["v"]


def test_a_folder_of_parts_from_spark(new, tmp_path):
    parts = {
        "part-0.parquet": parquet(key=SIGNED[:2], vector=VALUES[:2]),
        "day=2/part-1.parquet": parquet(key=SIGNED[2:], vector=VALUES[2:]),
        "part-2": b"",
        "_SUCCESS": b"",
        ".part-0.parquet.crc": b"crc\0",
    }
    for name, data in parts.items():
        (tmp_path / "v" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "v" / name).write_bytes(data)
    assert imported(new, tmp_path / "v") == dict(zip(KEYS, VALUES, strict=True))
    (tmp_path / "v/_temporary").mkdir()
    (tmp_path / "v/_temporary/part-3").touch()
    with pytest.raises(psdesc.InputError, match="has not finished"):
        imported(new, tmp_path / "v")


def test_a_fault_far_into_a_file_has_its_line(new, tmp_path):
    (tmp_path / "v").write_bytes(text() * 10_000 + b"\n7\n")
    with pytest.raises(psdesc.InputError, match=":30002: "):
        imported(new, tmp_path / "v")


@pytest.mark.parametrize(
    ("threshold", "limits"),
    [
        (10, {}),
        (0, {"delete_threshold": 0.8}),
        (10, {"show_click_decay_rate": 0.5, "delete_after_unseen_days": 7}),
        (3, {"nonclk_coeff": 0}),
    ],
)
def test_an_imported_vector_lasts_as_long_as_an_unseen_row(threshold, limits, tmp_path):
    new = job(embedx_threshold=threshold, ctr_accessor_param=limits)
    (tmp_path / "v").write_bytes(text())
    imported(new, tmp_path / "v")
    row, limits = (
        by_name(new, lines_in(tmp_path / "out/000")[0]),
        new._descriptors.tables[0].statistics.message,
    )
    counters = np.array(row["show"] + row["click"], "f")
    for _ in range(int(limits.delete_after_unseen_days) + 1):
        counters *= np.float32(limits.show_click_decay_rate)
    score = limits.nonclk_coeff * (counters[0] - counters[1]) + limits.click_coeff * counters[1]
    needed = max(threshold, limits.delete_threshold)
    assert needed <= score < 1.5 * needed
