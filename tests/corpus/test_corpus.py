import json

import pytest

from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.settings import Settings
from support.corpus import cases_in, corpus
from support.corpus_facts import judge

RESUMED = [name for name, case in corpus().items() if "resume" in name and len(case.trace_ids) > 1]


def wrong_facts(cases, stamped, cli, folder):
    for number, case in enumerate(cases):
        requests = case.requests(f"case-{number}" if stamped else None)
        (folder / f"{number}.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
    cli("ingest", *folder.glob("*.jsonl"))
    runs = [json.loads(line) for line in cli("export", "--format", "jsonl").stdout.splitlines()]
    assert len(runs) == len(cases) > 0
    facts = [(case.name, *fact) for case in cases for fact in judge(case, runs)]
    return [(case, name, wanted, got) for case, name, holds, wanted, got in facts if not holds]


def folded(case):
    batches = [decode_json(json.dumps(request).encode()) for request in case.requests()]
    batch = Batch([span for b in batches for span in b.spans], [log for b in batches for log in b.logs])
    return [run.model_dump(mode="json") for run in fold_batch(batch, Settings())]


def test_every_fact_of_every_run_with_a_run_id_is_right(cli, tmp_path):
    assert wrong_facts(list(corpus().values()), True, cli, tmp_path) == []


def test_every_fact_of_every_run_in_one_trace_is_right_without_a_run_id(cli, tmp_path):
    cases = [case for case in corpus().values() if len(case.trace_ids) == 1]
    assert wrong_facts(cases, False, cli, tmp_path) == []


@pytest.mark.parametrize("stamped", [True, False])
def test_the_smolagents_runs_are_right(stamped, public_data, cli, tmp_path):
    """Their spans hold that framework's own prompts, so they are kept beside the public files."""
    paths = public_data.parent.glob("corpus/smolagents-*/*")
    cases = cases_in({f"{path.parent.name}/{path.name}": path.read_bytes() for path in paths})
    if not cases:
        pytest.skip("the smolagents cases are not beside the public trace files")
    assert wrong_facts(list(cases.values()), stamped, cli, tmp_path) == []


@pytest.mark.parametrize("name", [*RESUMED, "openai-v2-default/basic_no_root", "autogen/basic_team"])
def test_a_run_over_several_traces_is_joined_by_what_its_telemetry_proves(name):
    case = corpus()[name]
    runs = folded(case)
    assert len(runs) == 1
    assert [fact for fact in judge(case, runs) if not fact[1]] == []
