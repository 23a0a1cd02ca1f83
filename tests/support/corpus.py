"""Runs of real agent frameworks, as their real instrumentations exported them. Only the model was scripted.

Each case of tests/corpus/cases.tar.xz is OTLP/JSON and a truth file, made from the script and the logs of the
stand-in model and the tools. Which facts the telemetry cannot give is model-labelled.
"""

import json
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "corpus"


@dataclass(frozen=True)
class Case:
    name: str
    truth: dict
    telemetry: str

    def requests(self, run_id=None):
        """Its export requests; with `run_id`, stamped as baggage would have stamped them."""
        requests = [json.loads(line) for line in self.telemetry.splitlines() if line]
        for span in _run_spans(requests) if run_id else ():
            span.setdefault("attributes", []).append({"key": "run.id", "value": {"stringValue": run_id}})
        return requests

    @property
    def trace_ids(self):
        return {span["traceId"] for span in _run_spans(self.requests())}


def _run_spans(requests):
    """The spans made inside the run. Agents are built before it starts."""
    for request in requests:
        for resource in request.get("resourceSpans", []):
            for scope in resource["scopeSpans"]:
                yield from (span for span in scope["spans"] if not span["name"].startswith("create_agent"))


@cache
def archived(name):
    """The files in one of the corpus's archives, by their paths."""
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def cases_in(files):
    names = sorted(path.removesuffix(".truth.json") for path in files if path.endswith(".truth.json"))
    return {
        name: Case(name, json.loads(files[f"{name}.truth.json"]), files[f"{name}.otlp.jsonl"].decode())
        for name in names
    }


@cache
def corpus():
    return cases_in(archived("cases"))
