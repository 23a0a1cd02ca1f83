"""A judge's own calls make no run, also in a process whose `openai` client is instrumented."""

import subprocess
import sys

from otel_trajectory import open_store
from support.scripted_judge import PASS, scripted_judge

PROGRAM = """
import sys, openai, otel_trajectory as trajectory
from openinference.instrumentation.openai import OpenAIInstrumentor

trajectory.install()
OpenAIInstrumentor().instrument()
with trajectory.run("Say hello", run_id="judged") as run:
    client = openai.OpenAI(base_url=sys.argv[1], api_key="scripted")
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Say hello"}])
    run.finish("Hello")
trajectory.flush()
with trajectory.open_store() as store:
    trajectory.judge(store.get("judged"), model="m", base_url=sys.argv[1])
    with trajectory.run("Judge it", run_id="judging"):
        trajectory.judge(store.get("judged"), model="m", base_url=sys.argv[1])
"""


def test_only_the_agents_call_is_recorded():
    with scripted_judge([PASS]) as model:
        subprocess.run([sys.executable, "-c", PROGRAM, f"{model.url}/v1"], check=True, timeout=120)
    with open_store() as store:
        assert {run.run_id: len(run.steps) for run in store.find()} == {"judged": 1, "judging": 0}
    assert len(model.prompts) == 3
