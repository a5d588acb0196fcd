"""What can befall a checkpoint of a sparse table 0 (4 shards) and a dense table 1, saved by two servers.

Each was loaded on Paddle 2.6.2 and saved again. The `HARMLESS` ones came back unchanged.
"""

import gzip
import shutil
from typing import NamedTuple

from tests.migrate.jobs import write_part

SPARSE, DENSE = "000/part-000-00001.gz", "001/part-000.gz"


class Case(NamedTuple):
    file: str
    change: object
    kind: str
    """Its name in `psdesc._checkpoint.damage`."""
    words: str = ""
    line: int | None = None

    def apply(self, folder):
        self.change(folder / self.file)


def text_of(part):
    return gzip.decompress(part.read_bytes())


def lines(change):
    return lambda part: write_part(part, change(text_of(part).decode().splitlines()))


def third_line(change):
    return lines(lambda old: [*old[:2], change(old[2]), *old[3:]])


def word(index, text):
    def change(line):
        words = line.split()
        words[index] = text
        return " ".join(words)

    return third_line(change)


def text(change):
    return lambda part: part.write_bytes(gzip.compress(change(text_of(part))))


def packed(change):
    return lambda part: part.write_bytes(change(part.read_bytes()))


def plain(change):
    """The whole table is unpacked, and then this part changed."""

    def apply(part):
        for each in list(part.parent.iterdir()):
            each.with_suffix("").write_bytes(change(text_of(each)) if each == part else text_of(each))
            each.unlink()

    return apply


def link(part):
    part.symlink_to(part.rename(part.parents[2] / f"{part.parents[1].name}-{part.name}"))


def unpack_one(part):
    part.with_suffix("").write_bytes(text_of(part))
    part.unlink()


def copy_as(name):
    return lambda part: shutil.copy(part, part.with_name(name))


def rename(name):
    return lambda part: part.rename(part.with_name(name))


def swap_tables(sparse):
    dense, aside = sparse.with_name("001"), sparse.with_name("aside")
    sparse.rename(aside), dense.rename(sparse), aside.rename(dense)


CASES = {
    "no_table": Case("000", shutil.rmtree, "NO_TABLE", "no files for table"),
    "no_dense_table": Case("001", shutil.rmtree, "NO_TABLE", "no files for table"),
    "tables_swapped": Case("000", swap_tables, "OTHER_KIND", "these files are of a"),
    "extra_table": Case("000", lambda f: shutil.copytree(f, f.with_name("007")), "UNUSED_TABLE", "`007`"),
    "missing_part": Case(SPARSE, lambda part: part.unlink(), "PART_COUNT", "Part 1 "),
    "missing_last_part": Case("000/part-001-00003.gz", lambda part: part.unlink(), "PART_COUNT", "3 files"),
    "missing_dense_part": Case(DENSE, lambda part: part.unlink(), "PART_COUNT", "Part 0 "),
    "missing_last_dense": Case("001/part-001.gz", lambda part: part.unlink(), "DENSE_LENGTH", "in 1 file"),
    "part_twice": Case(SPARSE, copy_as("part-001-00001.gz"), "PART_TWICE", "same number"),
    "parts_out_of_order": Case(SPARSE, rename("part-002-00001.gz"), "PART_ORDER", "order"),
    "stray_file": Case(SPARSE, lambda part: part.with_name("_SUCCESS").touch(), "STRAY_FILE", "`_SUCCESS`"),
    "hidden_file": Case(SPARSE, copy_as(".part-000-00001.gz.crc"), "STRAY_FILE", ".crc`"),
    "dense_stray_file": Case(DENSE, lambda part: part.with_name("_SUCCESS").touch(), "STRAY_FILE"),
    "link": Case(SPARSE, link, "LINK", "is a link"),
    "plain_named_gz": Case(SPARSE, packed(gzip.decompress), "MISNAMED", "plain text"),
    "gzip_not_named": Case(SPARSE, rename("part-000-00001"), "MISNAMED", "is gzip"),
    "no_bytes": Case(SPARSE, packed(lambda data: b""), "CUT_SHORT", "cut short", 1),
    "gzip_cut": Case(SPARSE, packed(lambda data: data[: len(data) // 2]), "CUT_SHORT", "cut short"),
    "no_trailer": Case(SPARSE, packed(lambda data: data[:-4]), "CUT_SHORT", "cut short"),
    "cut_in_a_number": Case(SPARSE, plain(lambda data: data[:-3]), "CUT_SHORT", "no end"),
    "dense_cut": Case(DENSE, packed(lambda data: data[: len(data) // 2]), "CUT_SHORT", "cut short"),
    "checksum": Case(SPARSE, packed(lambda data: data[:-8] + bytes(8)), "CORRUPT", "damaged"),
    "zero_bytes": Case(SPARSE, third_line(lambda line: line + "\0"), "NOT_NUMBERS", "no text", 3),
    "letters": Case(SPARSE, word(6, "1x"), "NOT_NUMBERS", "not a number", 3),
    "two_points": Case(SPARSE, plain(lambda t: t.replace(b"\n", b".1.\n")), "NOT_NUMBERS", "not a number", 1),
    "negative_key": Case(SPARSE, word(0, "-5"), "NOT_NUMBERS", "not a key", 3),
    "key_too_large": Case(SPARSE, word(0, "9" * 21), "NOT_NUMBERS", "not a key", 3),
    "dense_letters": Case(DENSE, word(0, "1x"), "NOT_NUMBERS", "not a number", 3),
    "blank_line": Case(SPARSE, third_line(lambda line: f"\n{line}"), "BLANK_LINE", "blank", 3),
    "dense_blank_line": Case(DENSE, third_line(lambda line: f"\n{line}"), "BLANK_LINE", "blank", 3),
    "short_row": Case(SPARSE, third_line(lambda line: line.rpartition(" ")[0]), "ROW_WIDTH", "after its", 3),
    "other_layout": Case(SPARSE, word(1, "0.25"), "OTHER_LAYOUT", "`slot` would be 0.25", 3),
    "other_shard": Case(SPARSE, word(0, "1002"), "WRONG_SHARD", "belongs to shard 2", 3),
    "key_twice": Case(SPARSE, lines(lambda old: [*old[:2], old[0], *old[2:]]), "KEY_TWICE", "again", 3),
    "not_finite": Case(SPARSE, word(6, "-nan"), "NOT_FINITE", "NaN", 3),
    "dense_not_finite": Case(DENSE, word(0, "inf"), "NOT_FINITE", "NaN", 3),
    "dense_columns": Case(DENSE, third_line(lambda line: line + " 0"), "DENSE_COLUMNS", "columns", 3),
    "dense_lines": Case(DENSE, lines(lambda old: old[:2]), "DENSE_LENGTH", "2 lines", 3),
}
HARMLESS = {
    "sub_folder": Case(SPARSE, lambda part: part.with_name("logs").mkdir(), ""),
    "one_part_unpacked": Case(SPARSE, unpack_one, ""),
    "windows_line_ends": Case(SPARSE, text(lambda data: data.replace(b"\n", b"\r\n")), ""),
    "dense_windows_line_ends": Case(DENSE, text(lambda data: data.replace(b"\n", b"\r\n")), ""),
    "tabs": Case(SPARSE, text(lambda data: data.replace(b" ", b"\t")), ""),
    "dense_tabs": Case(DENSE, text(lambda data: data.replace(b" ", b"\t")), ""),
    "spaces": Case(SPARSE, text(lambda data: data.replace(b" ", b"  ").replace(b"\n", b" \n")), ""),
    "dense_spaces": Case(DENSE, text(lambda data: data.replace(b" ", b"  ").replace(b"\n", b" \n")), ""),
    "last_line_blank": Case(SPARSE, text(lambda data: data + b"\n"), ""),
    "dense_last_line_blank": Case(DENSE, text(lambda data: data + b"\n"), ""),
    "linked_table": Case("000", lambda f: f.symlink_to(f.rename(f.parents[1] / f"{f.parent.name}-0")), ""),
}
