"""Verdicts as a JUnit XML report, which CI systems show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from otel_trajectory.model.query import Verdict

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(runs: Iterable[Sequence[Verdict]]) -> bytes:
    """A suite for each run and a case for each check.

    `unknown` and a check with nothing to examine are skipped, and `warn` passes with a note.
    """
    root = Element("testsuites", name="otel-trajectory check")
    totals: Counter[str] = Counter()
    for verdicts in filter(None, runs):
        counts = Counter(map(_result, verdicts))
        totals += counts
        suite = SubElement(root, "testsuite", _totals(counts), name=_xml_safe(verdicts[0].run_id))
        for verdict in verdicts:
            _add_case(suite, verdict)
    root.attrib |= _totals(totals)
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _result(verdict: Verdict) -> str:
    return verdict.verdict if verdict.examined else "unknown"


def _add_case(suite: Element, verdict: Verdict) -> None:
    case = SubElement(suite, "testcase", classname=_xml_safe(verdict.run_id), name=_xml_safe(verdict.check))
    reason = _xml_safe(verdict.reason)
    if verdict.verdict == "fail":
        SubElement(case, "failure", message=reason).text = reason
    elif _result(verdict) == "unknown":
        SubElement(case, "skipped", message=reason)
    elif verdict.verdict == "warn":
        SubElement(case, "system-out").text = f"warn: {reason}"


def _totals(counts: Counter[str]) -> dict[str, str]:
    tally = {"tests": counts.total(), "failures": counts["fail"], "errors": 0, "skipped": counts["unknown"]}
    return {name: str(count) for name, count in tally.items()}


def _xml_safe(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
