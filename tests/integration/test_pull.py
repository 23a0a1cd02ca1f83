import time
from datetime import UTC, datetime

from otel_trajectory import open_store
from otel_trajectory.importers.jaeger_query import PAGE_TRACES
from support.sample_spans import recorded_run
from support.stack import eventually, send

HOUR = 3600
BEGINNING = int(time.time()) - 100 * HOUR


def bare_run(run_id, **options):
    """With no messages to rebuild a step from, a count of steps shows any span that was missed."""
    return recorded_run(run_id, messages=False, **options)


def fill(jaeger, *attempts):
    send(jaeger.otlp_url, [span for spans in attempts for span in spans]).raise_for_status()
    last = attempts[-1][0]
    eventually(lambda: jaeger.search(last.resource["service.name"]))


def pulled():
    with open_store() as store:
        return {run.run_id: (run.attempts, run.steps) for run in store.summaries()}


def moment(hours):
    return datetime.fromtimestamp(BEGINNING + hours * HOUR, UTC).isoformat()


def test_no_trace_past_the_first_page_is_missed_even_if_many_start_at_once(jaeger, cli):
    spread = [bare_run(f"spread-{n}", start=BEGINNING + n * 37 % 450) for n in range(450)]
    burst = [bare_run(f"burst-{n}", start=BEGINNING + 200) for n in range(PAGE_TRACES * 2 + 5)]
    elsewhere = bare_run("elsewhere", service="billing")
    fill(jaeger, *spread, *burst, elsewhere)
    cli("pull", jaeger.url)
    expected = {spans[0].attributes["run.id"]: (1, 3) for spans in (*spread, *burst, elsewhere)}
    assert pulled() == expected
    cli("pull", jaeger.url)
    assert pulled() == expected


def test_a_time_range_takes_its_runs_with_their_earlier_attempts(jaeger, cli):
    fill(
        jaeger,
        bare_run("before", start=BEGINNING),
        bare_run("resumed", attempt=1, reason="interrupted", start=BEGINNING),
        bare_run("resumed", attempt=2, reason="interrupted", start=BEGINNING + HOUR),
        bare_run("resumed", attempt=3, start=BEGINNING + 5 * HOUR),
        bare_run("after", start=BEGINNING + 9 * HOUR),
    )
    cli("pull", jaeger.url, "--since", moment(4), "--until", moment(6))
    assert pulled() == {"resumed": (3, 7)}


def test_a_run_id_takes_every_trace_of_that_run_and_no_other(jaeger, cli):
    run_id, count = 'order "7" & 水', PAGE_TRACES + 20
    attempts = [bare_run(run_id, attempt=n + 1, start=BEGINNING + n * 10) for n in range(count)]
    fill(jaeger, *attempts, bare_run(run_id, attempt=count + 1, service="billing"), bare_run("other"))
    cli("pull", jaeger.url, "--run", run_id)
    assert pulled() == {run_id: (count + 1, 3 * count + 3)}
    assert "no trace of the run 'absent'" in cli("pull", jaeger.url, "--run", "absent", exit_code=2).stderr


def test_a_run_without_a_run_id_is_found_by_its_trace_id(jaeger, cli):
    spans = bare_run("unnamed")
    for span in spans:
        del span.attributes["run.id"]
    fill(jaeger, spans, bare_run("other"))
    cli("pull", jaeger.url, "--run", spans[0].trace_id)
    assert pulled() == {spans[0].trace_id: (1, 3)}


def test_a_service_narrows_it_and_a_wrong_one_is_named(jaeger, cli):
    fill(jaeger, bare_run("a"), bare_run("b", service="billing"))
    cli("pull", jaeger.url, "--service", "billing")
    assert pulled() == {"b": (1, 3)}
    assert "billing" in cli("pull", jaeger.url, "--service", "biling", exit_code=2).stderr


def test_an_empty_jaeger_is_no_mistake_but_its_otlp_port_is(jaeger, cli):
    cli("pull", jaeger.url)
    assert pulled() == {}
    assert "address of its UI" in cli("pull", jaeger.otlp_url, exit_code=2).stderr


def test_a_run_pulled_by_its_id_still_says_what_the_sdk_dropped(jaeger, cli):
    spans = bare_run("cut")
    spans[2].dropped_attributes = 3
    fill(jaeger, spans, bare_run("other"))
    cli("pull", jaeger.url, "--run", "cut")
    with open_store() as store:
        assert "dropped_attributes" in [gap.kind for gap in store.get("cut").gaps]


def test_a_sensitive_run_id_is_found_as_its_digest_and_a_named_attribute_is_searched(
    jaeger, cli, monkeypatch
):
    monkeypatch.setenv("OTEL_TRAJECTORY_RUN_ID_ATTRIBUTE", "job")
    with open_store() as store:
        digest = store.redactor.run_id("ada@example.com")
    job = bare_run("job-7")
    for span in job:
        span.attributes["job"] = span.attributes.pop("run.id")
    fill(jaeger, bare_run(digest), job, bare_run("other"))
    cli("pull", jaeger.url, "--run", "ada@example.com", "--run", "job-7")
    assert pulled() == {digest: (1, 3), "job-7": (1, 3)}
