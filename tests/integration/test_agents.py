import os
import shutil
import subprocess

import pytest

from otel_trajectory import open_store
from support.recording import run_python
from support.stack import KEY, MODULES, eventually

CALLER = """
    import urllib.request
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    trajectory.install()

    @trajectory.tool
    def ask_shipping(question):
        headers = trajectory.inject() | json.loads(sys.argv[2])
        with urllib.request.urlopen(urllib.request.Request(sys.argv[1], question.encode(), headers)) as reply:
            return reply.read().decode()

    with trajectory.run("Where is order A-17?", run_id="order 4471", agent="support") as run:
        with trajectory.model_call("gpt-4o", provider="openai") as call:
            asked = {"name": "ask_shipping", "arguments": {"question": "Find A-17"}}
            call.record(tool_calls=[asked], input_tokens=900, output_tokens=40)
        run.finish(ask_shipping("Find A-17"))
"""

FLEET_WORKER = """
    import random
    from opentelemetry import trace

    random.seed(len(sys.argv[1]))  # so that both workers' traces are among the 99% that are not sampled
    trajectory.install()

    @trajectory.tool(irreversible=True)
    def refund(order_id):
        with trace.get_tracer("payments").start_as_current_span("POST /refunds"):
            return "refunded"

    carrier = json.loads(sys.argv[1])
    with trajectory.run("Refund A-17", **{"resume": carrier} if carrier else {"run_id": "resumed"}) as run:
        assert not trace.get_current_span().get_span_context().trace_flags.sampled
        for _ in range(10):
            with trajectory.model_call("gpt-4o", provider="openai") as call:
                call.record(message="Thinking.", input_tokens=100, output_tokens=10)
        if carrier:
            run.finish(refund("A-17"))
        else:
            print(json.dumps(run.pause("needs approval")))
"""


@pytest.fixture(scope="module")
def node_program(tmp_path_factory):
    folder = shutil.copytree(MODULES / "node_agent", tmp_path_factory.mktemp("node") / "agent")
    quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    subprocess.run(["npm", "install", "--prefer-offline", *quiet], cwd=folder, check=True)
    return folder / "shipping.js"


@pytest.fixture
def shipping(stack, node_program):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": stack.collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    with subprocess.Popen(
        ["node", node_program], env=os.environ | variables, stdout=subprocess.PIPE
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def with_steps(store, count):
    """The store's only run, once it has ended with so many steps."""
    [summary] = eventually(
        lambda: [r for r in store.page() if r.steps == count and r.termination != "running"]
    )
    assert len(store.page()) == 1
    return store.get(summary.run_id)


def pulled(cli, stack, folder, *options):
    cli("pull", stack.jaeger.url, "--store", folder, *options)
    with open_store(folder) as store:
        [run] = store.find()
    return run


@pytest.mark.parametrize("headers", ["{}", '{"x-own-trace": "yes"}'], ids=["one trace", "linked traces"])
def test_python_calling_node_is_one_trajectory_here_in_jaeger_and_pulled_back(
    stack, shipping, headers, cli, tmp_path
):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": stack.collector.url, "OTEL_SERVICE_NAME": "support"}
    run_python(CALLER, shipping, headers, env=os.environ | variables | {"OTEL_TRAJECTORY_KEY": KEY})

    run = with_steps(stack.store, 5)
    _, delegation = run.steps
    assert (run.run_id, run.answer, run.termination.reason) == (
        "order 4471",
        "It is in Leeds.",
        "goal_achieved",
    )
    assert (delegation.action.name, delegation.run.goal.task) == ("ask_shipping", "Find A-17")
    assert [step.kind for step in delegation.run.steps] == ["model", "tool", "model"]
    assert delegation.run.steps[1].observation.content == {"city": "Leeds"}
    assert (run.usage.input_tokens, run.usage.output_tokens, run.gaps) == (1300, 80, [])

    def found_in(service):
        spans = stack.jaeger.search(service, {"run.id": run.run_id})
        return sum(span.resource["service.name"] == service for span in spans)

    eventually(lambda: (found_in("support"), found_in("shipping")) == (4, 5))
    ended = stack.jaeger.search("support", {"trajectory.termination.reason": "goal_achieved"})
    [own] = [span for span in ended if span.span_id == run.attempts[0].span_id]
    assert own.attributes["trajectory.total.input_tokens"] == 900

    assert pulled(cli, stack, tmp_path / "by time", "--since", "1h") == run
    assert pulled(cli, stack, tmp_path / "by id", "--run", run.run_id) == run


def test_two_processes_with_no_shared_disk_sampling_at_one_percent_give_one_whole_run(stack, cli, tmp_path):
    variables = os.environ | {
        "OTEL_TRAJECTORY_STORE": stack.collector.url,
        "OTEL_TRAJECTORY_KEY": KEY,
        "OTEL_SERVICE_NAME": "worker",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.01",
    }
    carrier = "null"
    for pod in (tmp_path / "first pod", tmp_path / "second pod"):
        pod.mkdir()
        carrier = run_python(FLEET_WORKER, carrier, cwd=pod, env=variables | {"HOME": str(pod)})
        assert list(pod.iterdir()) == []

    eventually(lambda: stack.store.page() and stack.store.page()[0].termination == "goal_achieved")
    run = with_steps(stack.store, 21)
    assert [attempt.termination.reason for attempt in run.attempts] == ["interrupted", "goal_achieved"]
    assert [step.attempt for step in run.steps] == [1] * 10 + [2] * 11
    assert (run.run_id, run.answer, run.usage.input_tokens, run.gaps) == ("resumed", "refunded", 2000, [])

    eventually(lambda: len(stack.jaeger.search("worker", {"run.id": "resumed"})) == 27)
    spans = stack.jaeger.search("worker", {"run.id": "resumed"})
    [resumed] = [span for span in spans if span.span_id == run.attempts[1].span_id]
    assert [link.span_id for link in resumed.links] == [run.attempts[0].span_id]
    assert pulled(cli, stack, tmp_path / "pulled") == run
