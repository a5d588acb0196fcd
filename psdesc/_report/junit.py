"""JUnit XML: a suite for each job, and a case for each finding and each smoke check."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from psdesc._base.findings import Finding
from psdesc._base.rules import CANNOT_RUN
from psdesc._report.outcome import Outcome, Section, place_of
from psdesc._report.smoke import curve_of, describe_run
from psdesc._report.wording import printable

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(outcome: Outcome) -> str:
    root = Element("testsuites", name=f"psdesc {outcome.command}")
    root.extend([_Suite(outcome, section).element for section in outcome.sections])
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


class _Suite:
    def __init__(self, outcome: Outcome, section: Section) -> None:
        self.name = printable(f"psdesc.{outcome.command}" + (f".{section.job}" if section.job else ""))
        self.element = Element("testsuite", name=self.name)
        self._names: Counter[str] = Counter()
        if section.status == "passed":
            # Without a case, CI servers report that no tests ran.
            self._case(outcome.command)
        for finding in section.findings:
            self._finding(finding, fails=outcome.fails(finding))
        log = [section.summary if section.job else outcome.summary]
        if smoke := section.smoke:
            for check in smoke.get("checks") or ():
                case = self._case(f"smoke: {check['name']}")
                if tag := {"failed": "failure", "skipped": "skipped"}.get(check["status"]):
                    SubElement(case, tag, message=printable(check.get("detail") or check["status"]))
            log += [describe_run(smoke), curve.caption if (curve := curve_of(smoke)) else ""]
        if any(log):
            SubElement(self.element, "system-out").text = _lines(log)

    def _case(self, name: str) -> Element:
        # Cases of one name would be merged.
        self._names[name] += 1
        suffix = f" ({self._names[name]})" if self._names[name] > 1 else ""
        return SubElement(self.element, "testcase", classname=self.name, name=printable(name + suffix))

    def _finding(self, finding: Finding, *, fails: bool) -> None:
        case = self._case(f"{finding.rule} {finding.field or finding.table or ''}".rstrip())
        for attribute, value in (("file", finding.file), ("line", finding.line)):
            if value:
                case.set(attribute, printable(value))
        if fails:
            tag = "error" if finding.rule == CANNOT_RUN.id else "failure"
            body = SubElement(case, tag, message=printable(finding.message), type=finding.rule)
        else:
            body = SubElement(case, "system-out")
        fix = f"Fix: {finding.fix}" if finding.fix else ""
        body.text = _lines([f"{finding.severity}: {finding.message}", place_of(finding), fix])


def _lines(lines: list[str]) -> str:
    return "\n".join(printable(line) for line in lines if line)
