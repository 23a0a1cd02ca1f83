"""Whole processes, because what matters here is that they finish, with their own result."""

import json
import os

import pytest

from support.forking import run_python
from support.otlp_endpoint import http_endpoint
from support.stack import free_addresses

AGENT = """
    from otel_trajectory.ingest import maintenance
    from otel_trajectory.exporters import worker

    class Trouble:
        name = "mine"

        def export(self, trajectories):
            if sys.argv[1] == "raises":
                raise RuntimeError
            if sys.argv[1] == "hangs":
                threading.Event().wait()
            print("exported", *(trajectory.run_id for trajectory in trajectories))

        def shutdown(self):
            if sys.argv[1] == "hangs":
                threading.Event().wait()

    worker.TIMEOUT_SECONDS = maintenance.STOP_TIMEOUT_SECONDS = float(sys.argv[3])
    trajectory.install(exporters=[Trouble()] if sys.argv[1] else None)
    with trajectory.run("Count the kettles", run_id=sys.argv[2]) as run:
        run.finish("Three.")
    sys.stdout.write("own result ")
"""
PATIENT, HASTY = 60, 0.2


def test_a_script_exports_its_run_before_it_exits(tmp_path):
    path = tmp_path / "runs.jsonl"
    with http_endpoint() as endpoint:
        variables = {
            "OTEL_TRAJECTORY_EXPORTERS": f"otlp,jsonl:{path}",
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint.url,
        }
        run_python(AGENT, "", "a", PATIENT, env=os.environ | variables)
    assert json.loads(path.read_bytes())["answer"] == "Three."
    assert len(endpoint.events("trajectory.ended")) == 1
    assert endpoint.totals("trajectory.attempts") == {("goal_achieved",): 1}


@pytest.mark.parametrize("trouble", ["hangs", "raises"])
def test_the_host_outlives_its_exporter_and_the_next_process_sends_the_run(trouble):
    assert run_python(AGENT, trouble, "first", HASTY, quiet=False) == "own result"
    assert {"first", "second"} <= set(run_python(AGENT, "works", "second", PATIENT).split())


def test_the_host_outlives_a_collector_that_is_down_and_the_next_process_sends_the_run():
    [nobody] = free_addresses(1)
    variables = os.environ | {"OTEL_TRAJECTORY_EXPORTERS": "otlp", "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
    down = variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{nobody}"}
    assert run_python(AGENT, "", "first", HASTY, env=down, quiet=False) == "own result"
    with http_endpoint() as endpoint:
        run_python(
            AGENT, "", "second", PATIENT, env=variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint.url}
        )
    assert {event.attributes["run.id"] for event in endpoint.events("trajectory.ended")} == {
        "first",
        "second",
    }


def test_a_forked_child_does_not_report_its_parents_totals_again():
    program = """
        import gc, warnings
        from support.exporting import exporting
        from support.sample_spans import recorded_run
        from otel_trajectory.exporters import otlp, worker

        worker.TIMEOUT_SECONDS = 60
        warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads is what hosts do
        with exporting("otlp") as host:
            host.deliver(recorded_run("a"))
            if not os.fork():
                [reader] = [one for one in gc.get_objects() if type(one) is otlp._ReaderOfOneProcess]
                reader.collect()  # as its timer would
                os._exit(0)
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    with http_endpoint() as endpoint:
        run_python(program, env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint.url})
    assert len(endpoint.bodies["metrics"]) == 1
