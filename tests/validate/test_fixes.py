"""Where a fix names a value, writing that value makes the finding go."""

import re
from pathlib import Path

import pytest

import psdesc
from tests.support import cases, read_case
from tests.validate.edits import write_edited
from tests.validate.helpers import BASES, fault_folder, job_arguments
from tests.validate.test_faults import OWN_CASES

VALUE = re.compile(
    r"(?:Set `\w+` to|Did you mean|Use(?: a small positive rate, such as)?|Write(?: `\w+:)?) "
    r"[`\"]*([-\w.]*\w)[`\"]*[.?]$"
)
SCALAR = re.compile(r'(\s*\w+: "?)([-\w.]*)("?)')


def follow_fixes(folder, **arguments):
    """Apply each such fix at its line, and at the lines that it says have the same. Returns how many."""
    followed = 0
    for finding in psdesc.validate(folder, **arguments).findings:
        named, field = VALUE.fullmatch(finding.fix or ""), (finding.field or "").rpartition(".")[2]
        others = re.findall(r"(\w+\.prototxt):(\d+)", finding.message.partition("The same is in")[2])
        places = [(Path(finding.file), finding.line), *((folder / name, int(line)) for name, line in others)]
        if not named or finding.rule == "unknown-field" or not places[0][0].is_relative_to(folder):
            continue
        before = {file: file.read_text() for file, _ in places}
        written = SCALAR.fullmatch(before[places[0][0]].splitlines()[finding.line - 1])
        if not written or field.partition("[")[0] not in written[1]:
            continue
        for file, line in places:
            lines = file.read_text().splitlines()
            lines[line - 1] = f"{written[1]}{named[1]}{written[3]}"
            file.write_text("\n".join(lines))
        after = psdesc.validate(folder, **arguments).findings
        same = [
            f
            for f in after
            if f.rule == "syntax" or (f.rule, f.file, f.field) == (finding.rule, finding.file, finding.field)
        ]
        assert same == [], finding
        for file, text in before.items():
            file.write_text(text)
        followed += 1
    return followed


@pytest.mark.slow
def test_each_named_value_mends_its_mistake(tmp_path):
    followed = 0
    for (folder,), _, name in cases("faults"):
        case, target = read_case(folder), tmp_path / name
        target.mkdir()
        cluster = {role: case[role] for role in ("servers", "trainers")}
        followed += follow_fixes(
            fault_folder(folder, target), **job_arguments(BASES / case["base"]) | cluster
        )
    for name, case in OWN_CASES.items():
        base = BASES / case["base"]
        followed += follow_fixes(write_edited(base, tmp_path / "own" / name, case), **job_arguments(base))
    assert followed >= 70, "The pattern no longer fits the fixes"
