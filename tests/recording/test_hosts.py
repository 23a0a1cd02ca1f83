"""Real processes that fork, exit, get signals, and set OpenTelemetry up before, after or not at all."""

import signal

import pytest

import otel_trajectory as trajectory
from support.agents import kinds, stop, stored
from support.forking import run_python
from support.recording import recording_to, start_python
from support.recording import run_python as run_fresh_python

IMPORTS = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from support.agents import *

    def provider_with(exporter):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        return provider
"""


def all_runs():
    with trajectory.open_store() as store:
        return list(store.find())


def test_a_child_forked_after_the_writer_started_records_too_and_nothing_is_doubled():
    run_python(
        IMPORTS
        + """
    trajectory.install()
    with trajectory.run("Parent", run_id="parent") as run:
        ask()
        if (child := os.fork()) == 0:
            with trajectory.run("Child", run_id="child") as own:
                ask()
                own.finish()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        lookup_order("A-17")
        run.finish()
    """,
        quiet=False,
    )

    parent, child = stored("parent"), stored("child")
    assert (kinds(parent), stop(parent)) == (["model", "tool"], ("goal_achieved", None))
    assert (kinds(child), stop(child)) == (["model"], ("goal_achieved", None))


def test_a_worker_that_exits_without_hooks_leaves_its_run_whole():
    run_python(
        IMPORTS
        + """
    trajectory.install()
    with trajectory.run("Ours") as run:
        ask()
    with trace.get_tracer("framework").start_as_current_span(
        "invoke_agent theirs", attributes={"gen_ai.operation.name": "invoke_agent"}
    ):
        foreign_call(trace.get_tracer("framework"))
    os._exit(0)
    """
    )

    assert [(kinds(run), stop(run)) for run in all_runs()] == [(["model"], ("goal_achieved", None))] * 2


def test_a_multiprocessing_worker_stores_what_it_did_last():
    run_python(
        IMPORTS
        + """
    import multiprocessing
    trajectory.install()
    worker = multiprocessing.get_context("fork").Process(target=foreign_call, args=[trace.get_tracer("x")])
    worker.start()
    worker.join()
    """
    )

    assert [kinds(run) for run in all_runs()] == [["model"]]


def test_a_run_that_is_still_open_at_exit_is_interrupted():
    run_python(
        IMPORTS
        + """
    trajectory.install()
    trajectory.run("Task", run_id="4471").__enter__()
    ask()
    """
    )

    assert (kinds(stored("4471")), stop(stored("4471"))) == (["model"], ("interrupted", "exit"))


@pytest.mark.parametrize(
    ("before", "during", "status", "ending"),
    [
        ("", "", -signal.SIGTERM, ("interrupted", "sigterm")),
        ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))", "", 7, ("interrupted", "exit")),
        (
            "",
            "old = signal.signal(signal.SIGTERM, lambda *a: (old(*a), sys.exit(7)))",
            7,
            ("interrupted", "exit"),
        ),
    ],
    ids=["no handler", "its own handler", "a handler that calls the last"],
)
def test_sigterm_does_what_it_would_have_and_the_run_is_whole(before, during, status, ending):
    program = f"""
    {before}
    trajectory.install()
    with trajectory.run("Task", run_id="4471"):
        {during}
        ask()
        print("working", flush=True)
        while True:
            time.sleep(0.01)
    """
    with start_python(IMPORTS + program) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(120) == status, process.stderr.read()

    assert (kinds(stored("4471")), stop(stored("4471"))) == (["model"], ending)


def test_outside_a_run_no_signal_handler_is_ours(recording):
    before = signal.getsignal(signal.SIGTERM)
    with trajectory.run("Task"):
        pass
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_notebook_may_install_again_and_hold_a_run_across_cells():
    run_python(
        IMPORTS
        + """
    import contextvars
    async def cell(code):
        exec(code, globals())
    loop, kernel = asyncio.new_event_loop(), contextvars.copy_context()
    for code in (
        "trajectory.install()",
        "run = trajectory.run('Task', run_id='4471').__enter__()",
        "trajectory.install(); ask()",
        "run.finish(); run.__exit__(None, None, None); assert trajectory.current_run() is None",
        "assert kinds(stored('4471')) == ['model']",
    ):
        loop.run_until_complete(loop.create_task(cell(code), context=kernel))
    loop.close()
    """
    )

    assert stop(stored("4471")) == ("goal_achieved", None)


@pytest.mark.parametrize(
    "order", ["install(); set_own()", "set_own(); install()", "install(); set_own(); install()"]
)
def test_install_may_come_before_or_after_the_applications_provider(order):
    exported = run_python(
        IMPORTS
        + f"""
    exporter, tracers = InMemorySpanExporter(), [trace.get_tracer("made first")]
    own = provider_with(exporter)
    def install():
        trajectory.install()
        tracers.append(trace.get_tracer("made between"))
        tracers[0].start_span("early").end()
    def set_own():
        trace.set_tracer_provider(own)
    {order}
    exporter.clear()
    assert trace.get_tracer_provider() is own
    with trajectory.run("Task", run_id="4471"):
        for tracer in tracers[:2]:
            foreign_call(tracer)
    print([span.attributes["run.id"] for span in exporter.get_finished_spans()])
    """
    )

    assert exported == str(["4471"] * 4)
    assert kinds(stored("4471")) == ["model", "model"]


def test_our_own_provider_takes_the_applications_exporters_and_keeps_many_attributes():
    run_python(
        IMPORTS
        + """
    trajectory.install()
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    trace.get_tracer("x").start_span("wide", attributes={f"key.{n}": n for n in range(1_000)}).end()
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer("x").start_span("later").end()
    assert [len(span.attributes) for span in exporter.get_finished_spans()] == [1_000, 0]
    """
    )


def test_a_second_install_keeps_the_store_unless_it_names_another(tmp_path, store_folder):
    run_python(
        IMPORTS
        + """
    trajectory.install("first")
    os.chdir("..")
    trajectory.install()
    with trajectory.run("Task", run_id="one"): ask()
    trajectory.install(sys.argv[1])
    with trajectory.run("Task", run_id="two"): foreign_call(trace.get_tracer("x"))
    """,
        tmp_path / "second",
        cwd=tmp_path,
    )

    assert (
        kinds(stored("one", store=tmp_path / "first"))
        == kinds(stored("two", store=tmp_path / "second"))
        == ["model"]
    )
    assert not store_folder.exists()


def test_without_install_the_agent_works_budgets_hold_and_it_says_so_once(store_folder):
    said = run_python(
        IMPORTS
        + """
    import logging
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    assert refund("A-17") == "Refunded A-17" and len(sys._current_frames()) == 1
    for _ in range(2):
        with trajectory.run("Task", budget=trajectory.Budget(steps=1)) as run:
            lookup_order("A-17")
            try:
                run.check_budget()
            except trajectory.BudgetExhausted:
                continue
        raise AssertionError
    """
    )

    assert said == "otel-trajectory is recording nothing: call otel_trajectory.install() first."
    assert not store_folder.exists()


def test_without_install_the_applications_exporter_gets_redacted_spans_that_fold(store_folder):
    run_python(
        IMPORTS
        + """
    trace.set_tracer_provider(provider_with(exporter := InMemorySpanExporter()))
    with trajectory.run("Mail ada@example.com"):
        ask()
    assert "ada@" not in str([span.attributes for span in exporter.get_finished_spans()])
    assert [kinds(run) for run in trajectory.fold(exporter.get_finished_spans())] == [["model"]]
    """
    )

    assert not store_folder.exists()


@pytest.mark.parametrize(
    "processor",
    ["trajectory.TrajectorySpanProcessor()", "BatchSpanProcessor(trajectory.TrajectorySpanExporter())"],
)
def test_the_processor_and_the_exporter_can_be_wired_by_hand(processor):
    run_python(
        IMPORTS
        + f"""
    provider = TracerProvider()
    provider.add_span_processor({processor})
    trace.set_tracer_provider(provider)
    with trajectory.run("Task", run_id="4471") as run:
        foreign_call(trace.get_tracer("x"))
        refund("A-17")
        run.finish()
    """
    )

    assert (kinds(stored("4471")), stop(stored("4471"))) == (["model", "tool"], ("goal_achieved", None))


def test_a_processor_works_on_a_provider_that_is_not_the_global_one():
    run_python(
        IMPORTS
        + """
    provider = TracerProvider()
    provider.add_span_processor(trajectory.TrajectorySpanProcessor())
    with trajectory.run("Task", run_id="4471"):
        foreign_call(provider.get_tracer("x"))
        refund("A-17")
    """
    )

    assert kinds(stored("4471")) == ["model", "tool"]


def test_log_content_is_recorded_before_and_after_the_application_sets_its_logger_provider():
    run_python(
        IMPORTS
        + """
    from otel_trajectory.host.sdk_patches import logs_api, logs_sdk
    trajectory.install()
    logger = logs_api.get_logger("instrumentation")
    with trajectory.run("Task", run_id="4471"):
        for reply in ("before", "after"):
            with trace.get_tracer("x").start_as_current_span("chat", attributes=CHAT):
                logger.emit(event_name="gen_ai.choice", body={"message": {"content": reply}})
            if reply == "before":
                logs_api.set_logger_provider(own := logs_sdk.LoggerProvider())
    assert logs_api.get_logger_provider() is own
    """
    )

    assert [step.message for step in stored("4471").steps] == ["before", "after"]


def test_a_disabled_sdk_records_nothing(store_folder, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    run_python(
        IMPORTS
        + """
    trajectory.install()
    with trajectory.run("Task", run_id="4471"):
        refund("A-17")
    """
    )

    assert not store_folder.exists()


def test_recording_a_new_run_loads_nothing_heavy():
    loaded = run_fresh_python(
        IMPORTS
        + """
    trajectory.install()
    assert len(sys._current_frames()) == 1 and {"multiprocessing", "sqlite3"}.isdisjoint(sys.modules)
    with trajectory.run("Task", run_id="new", tools=[refund], budget=trajectory.Budget(steps=9)) as run:
        ask("refund"), refund("A-17"), run.check_budget()
    print([name for name in ("pydantic", "genai_prices", "google.protobuf", "grpc") if name in sys.modules])
    """
    )

    assert loaded == "[]"


def test_exporters_get_the_trajectory_before_the_process_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_EXPORTERS", f"jsonl:{tmp_path / 'out.jsonl'}")
    run_python(
        IMPORTS
        + """
    from otel_trajectory.ingest import maintenance
    maintenance.STOP_TIMEOUT_SECONDS = 60
    trajectory.install()
    with trajectory.run("Task", run_id="4471"):
        ask()
    """
    )

    (line,) = (tmp_path / "out.jsonl").read_text().splitlines()
    assert stop(trajectory.Trajectory.model_validate_json(line)) == ("goal_achieved", None)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"store": "http://127.0.0.1:9"}, "OTEL_TRAJECTORY_KEY"),
        ({"no_such_setting": 1}, "no_such_setting"),
        ({"dialects": ["not a function"]}, "dialects"),
        ({"exporters": ["no-such-exporter"]}, "no-such-exporter"),
        ({"store": "postgres://127.0.0.1/runs", "key": "a key that is long enough"}, "clickhouse"),
    ],
)
def test_a_mistake_in_the_settings_is_raised_by_install(settings, complaint):
    with pytest.raises(trajectory.TrajectoryError, match=complaint), recording_to(**settings):
        pass


@pytest.mark.parametrize(
    "work",
    [
        "foreign_call(tracer)",
        "with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(job, range(3))",
        "asyncio.run(agent())",
    ],
    ids=["a lone call", "a pool that is terminated", "in an event loop"],
)
def test_a_frameworks_run_that_has_ended_survives_a_kill_at_once(work):
    run_python(
        IMPORTS
        + f"""
    import multiprocessing
    trajectory.install()
    tracer = trace.get_tracer("framework")
    def job(_):
        with tracer.start_as_current_span("job"): foreign_call(tracer)
    async def agent():
        with tracer.start_as_current_span("agent", attributes={{"gen_ai.operation.name": "invoke_agent"}}):
            foreign_call(tracer)
        os.kill(os.getpid(), signal.SIGKILL)
    {work}
    os.kill(os.getpid(), signal.SIGKILL)
    """,
        status=-signal.SIGKILL,
    )

    assert [kinds(run) for run in all_runs()] == [["model"]] * (3 if "Pool" in work else 1)


def test_a_run_waits_for_results_that_take_long_to_redact_and_fill_its_buffer():
    run_python(
        IMPORTS
        + """
    waiting.MAX_WAIT_SECONDS = 0.01
    trajectory.install(buffer_bytes=250_000)
    @trajectory.tool
    def export(page):
        return " ".join(f"user{page}.{number}@example.com" for number in range(500))
    with trajectory.run("Export", run_id="4471") as run:
        for page in range(40):
            export(page)
        run.finish()
    os._exit(0)
    """
    )

    assert (kinds(stored("4471")), stored("4471").gaps) == (["tool"] * 40, [])


@pytest.mark.parametrize("on_a_thread", [False, True])
@pytest.mark.parametrize(
    ("then", "ending"),
    [("os._exit(0)", ("interrupted", "sigterm")), ("run.finish()", ("goal_achieved", None))],
)
def test_where_the_host_handles_sigterm_a_run_is_interrupted_unless_it_ends(on_a_thread, then, ending):
    run_python(
        IMPORTS
        + f"""
    trajectory.install()
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    def serve():
        with trajectory.run("Task", run_id="4471") as run:
            os.kill(os.getpid(), signal.SIGTERM)
            while not told:
                time.sleep(0.01)
            {then}
    if {on_a_thread}:
        (thread := threading.Thread(target=serve)).start()
        while thread.is_alive():
            time.sleep(0.01)
    else:
        serve()
    """
    )

    assert stop(stored("4471")) == ending


def test_a_child_forked_while_our_thread_imports_can_import_the_same(tmp_path):
    (tmp_path / "slow.py").write_text("import __main__, time; __main__.importing.set(); time.sleep(0.3)")
    run_python(
        """
    importing = threading.Event()
    waiting.MAX_WAIT_SECONDS = 0
    trajectory.install(slow_detectors=[lambda text: __import__("slow") and []])
    with trajectory.run("Task"):
        importing.wait()
        if not os.fork():
            signal.alarm(20), __import__("slow"), os._exit(0)
        assert os.wait()[1] == 0
    """,
        cwd=tmp_path,
        quiet=False,
    )
