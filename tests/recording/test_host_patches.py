"""What we patch in the SDK and the process reaches only the joined provider, and lives in one package."""

import random
import re
from pathlib import Path

from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_trajectory as trajectory
from support.agents import foreign_call, kinds, lookup_order
from support.forking import run_python
from support.recording import recording_to

PACKAGE = Path(trajectory.__file__).parent
PATCHES = (
    r"register_at_fork|atexit\.register|signal\.signal|set_asyncgen_hooks|\bgc\.(?!get_|is_)|\.f_back|makeRecord"
    r"|_SET_ONCE|\.sampler\b|\.id_generator\b|_span_processors|_log_record_processors|_SUPPRESS_"
    r"|Thread\.start|\._attributes"
)


def provider(**options):
    return TracerProvider(shutdown_on_exit=False, **options)


def test_a_provider_that_shares_the_joined_ones_sampler_still_drops_its_spans():
    joined, unrelated = provider(sampler=ALWAYS_OFF), provider(sampler=ALWAYS_OFF)
    early = [joined.get_tracer("early"), unrelated.get_tracer("early")]
    with recording_to(joined) as recording:
        copied = provider(sampler=joined.sampler)
        late = [joined.get_tracer("late"), unrelated.get_tracer("late"), copied.get_tracer("late")]
        with trajectory.run("Task") as run:
            recorded = [tracer.start_span("chat x").is_recording() for tracer in early + late]
            foreign_call(early[0])

        assert recorded == [True, False, True, False, False]
        assert (kinds(recording.get(run)), recording.spans) == (["model"], ())
    assert joined.sampler is ALWAYS_OFF and "should_sample" not in vars(ALWAYS_OFF)


def test_seeding_repeats_the_ids_of_a_provider_that_shares_the_generator_and_not_the_joined_ones():
    def repeats(tracer):
        span_ids, state = set(), random.getstate()
        for _ in range(2):
            random.seed(7)
            span_ids.add(tracer.start_span("work").context.span_id)
        random.setstate(state)
        return len(span_ids) == 1

    shared = RandomIdGenerator()
    joined, unrelated = provider(id_generator=shared), provider(id_generator=shared)
    early = joined.get_tracer("early")
    with recording_to(joined) as recording:
        assert [repeats(each) for each in (early, recording.tracer, unrelated.get_tracer("x"))] == [
            False,
            False,
            True,
        ]


def test_the_applications_own_id_generator_is_kept():
    class Fixed(RandomIdGenerator):
        def generate_trace_id(self):
            return 7

    with recording_to(provider(id_generator=Fixed())) as recording:
        assert recording.tracer.start_span("work").context.trace_id == 7


def test_a_forked_child_does_not_repeat_its_parents_span_ids():
    span_ids = run_python("""
        from opentelemetry import trace
        trajectory.install()
        child = os.fork()
        os.write(1, b"%d " % trace.get_tracer("x").start_span("work").context.span_id)
        os.waitpid(child, 0) if child else os._exit(0)
    """)
    assert len(set(span_ids.split())) == 2


def test_tracers_from_before_the_applications_sampling_provider_record_runs_too():
    run_python("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, sampling
        from support.agents import foreign_call, kinds, stored
        trajectory.install()
        default, early = trace.get_tracer_provider(), trace.get_tracer("early")
        trace.set_tracer_provider(TracerProvider(sampler=sampling.ALWAYS_OFF))
        with trajectory.run("Task", run_id="4471"):
            foreign_call(early), foreign_call(default.get_tracer("late"))
        assert kinds(stored("4471")) == ["model", "model"]
    """)


def test_content_is_redacted_on_the_calling_thread_only_if_another_processor_could_see_it(recording):
    def has_content():
        with trajectory.run("Task"), trajectory.model_call("gpt-4o", messages=["Hello"]):
            return "Hello" in str(trace.get_current_span().attributes)

    assert has_content()
    trajectory.install(provider=provider())
    assert not has_content()


def test_instrumentations_are_turned_off_on_the_thread_that_writes():
    suppressed = set()

    def detector(text):
        suppressed.add(context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY))
        return []

    with recording_to(slow_detectors=[detector]), trajectory.run("Task"):
        lookup_order("A-17")
    assert suppressed == {True}


def test_no_module_outside_host_patches_the_sdk_or_the_process():
    """The server, the command line and the pool of workers are left out, as their processes are their own."""
    outside = [path for path in PACKAGE.rglob("*.py") if path.parent.name not in ("host", "server")]
    outside = set(outside) - {PACKAGE / "parallel.py", PACKAGE / "cli" / "main.py"}
    assert [(p.name, hit) for p in outside for hit in re.findall(PATCHES, p.read_text("utf-8"))] == []
