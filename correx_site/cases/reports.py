"""How cases went, as text and as JUnit XML."""

import textwrap
from collections.abc import Sequence
from xml.etree import ElementTree

from correx_site.cases.suite import Report
from events_app.common.visible_text import reveal


def as_text(report: Report) -> str:
    heading = f"{'ok  ' if report.passed else 'FAIL'}  {report.path}" + f": {report.title}" * bool(
        report.title
    )
    return "\n".join(filter(None, (reveal(heading), textwrap.indent(_details(report), " " * 6))))


def as_junit(reports: Sequence[Report]) -> bytes:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name="correx",
        tests=str(len(reports)),
        failures=str(sum(not report.passed for report in reports)),
        errors="0",
        time=f"{sum(report.seconds for report in reports):.3f}",
    )
    for report in reports:
        # `reveal` also replaces each character that XML cannot hold.
        file = reveal(str(report.path))
        name, seconds = reveal(report.title or report.path.stem), f"{report.seconds:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname=file, file=file, name=name, time=seconds)
        if details := _details(report):
            ElementTree.SubElement(case, "failure", message=details.partition("\n")[0]).text = details
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))


def _details(report: Report) -> str:
    lines = list(report.findings.problems)
    for what, expected, got in report.findings.differences:
        lines += [f"{what} differs", f"  expected: {_hanging(expected)}", f"  got:      {_hanging(got)}"]
    return reveal("\n".join(lines))


def _hanging(text: str) -> str:
    return text.replace("\n", "\n" + " " * 12)
