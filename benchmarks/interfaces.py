"""The API, the viewer's server and the MCP tools on either engine, with usual and awkward runs."""

import asyncio
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random

from mcp import Client, StdioServerParameters

import otel_trajectory as trajectory
from benchmarks.report import print_table, seconds
from benchmarks.servers import Ours
from benchmarks.traffic import batches, whole_runs
from benchmarks.workload import PROSE, prose
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings
from otel_trajectory.store.copy import copy_store

COMMAND = str(Path(sys.executable).with_name("otel-trajectory"))
KEY = "a key for the benchmark"
RUNS = 200
TOTALS = "SELECT kind, name, count(*) AS n, sum(seconds), sum(cost_usd) FROM steps GROUP BY ALL"


class Serving(Ours):
    def __init__(self, place):
        self._variables = {"OTEL_TRAJECTORY_STORE": place, "OTEL_TRAJECTORY_KEY": KEY}

    def command(self):
        return super().command()[0], self._variables


def turn(random, names, length=300, tools=None):
    """A model asks for these tools together, and each gives a text."""
    asked = [
        {"id": random.randbytes(8).hex(), "name": name, "arguments": {"query": prose(random, 40)}}
        for name in names
    ]
    with trajectory.model_call(
        "gpt-4o", messages=[{"role": "user", "content": "Go on."}], tools=tools
    ) as call:
        call.record(tool_calls=asked, input_tokens=900, output_tokens=40)
    for each in asked:
        trajectory.tool(lambda query: prose(random, length), name=each["name"])(**each["arguments"])


def long_texts(random):
    for _ in range(20):
        turn(random, ["read_page"], len(PROSE) // 5)


def wide(random):
    turn(random, ["search"] * 2000)


def deep(random):
    with ExitStack() as stack:
        for level in range(200):
            stack.enter_context(trajectory.run(prose(random, 100), agent=f"level-{level}"))
            turn(random, ["search"])


def many_tools(random):
    tools = [{"name": f"tool_{number}", "description": prose(random, 200)} for number in range(1000)]
    for _ in range(20):
        turn(random, [tool["name"] for tool in random.sample(tools, 25)], tools=tools)


SHAPES = {"run": "40 steps", "long_texts": "20 results of 90 KB", "wide": "2,000 calls at once"}
SHAPES |= {"deep": "200 levels", "many_tools": "1,000 tools"}
# With `{a}` and `{b}` for two runs of one shape.
PATHS_OF_A_RUN = ["/api/runs/{a}", "/api/verdicts/{a}", "/api/diff?a={a}&b={b}"]
PATHS_OF_A_RUN += ["/runs/{a}", "/step?run={a}&id=1", "/compare?a={a}&b={b}", "/download?run={a}&format=html"]
PATHS = [
    "/api/runs",
    "/api/stats?by=tool",
    "/api/compare?a=release=v1&b=release=v2",
    "/api/tables/runs?columns=run_id",
]
PATHS += ["/", "/overview?by=tool", "/groups?a=release=v1&b=release=v2", "/compare?a=run-1"]
TOOLS_OF_A_RUN = {
    "outline_run": {"run_id": "{a}"},
    "read_step": {"run_id": "{a}", "step": "1"},
    "diff": {"a": "{a}", "b": "{b}"},
    "make_eval_case": {"run_id": "{a}"},
}
TOOLS = {
    "statistics": {"by": "tool"},
    "find_runs": {},
    "compare": {"a": "release=v1", "b": "release=v2"},
    "sql": {"query": TOTALS},
}


def fill(folder):
    trajectory.install(folder, key=KEY)
    for agent in (long_texts, wide, deep, many_tools):
        for number in (1, 2):
            with trajectory.run(
                "Look it up", run_id=f"{agent.__name__}-{number}", release=f"v{number}"
            ) as run:
                agent(Random(number))
                run.finish("Found.")
            trajectory.flush()
    with closing(open_sink(load_settings(store=folder, key=KEY))) as sink:
        for batch in batches(whole_runs(range(RUNS))):
            for span in batch.spans:
                span.resource = {"service.version": f"v{int(span.attributes['run.id'][4:]) % 2 + 1}"}
            sink.ingest(batch)


def rows_of(timed, of_a_run, of_the_store):
    """A row for each request. The first of each is not timed, since it imports what it needs."""
    for request in of_a_run:
        timed(request, {"a": "run-3", "b": "run-4"})
        yield f"`{request}`", *(timed(request, {"a": f"{shape}-1", "b": f"{shape}-2"}) for shape in SHAPES)
    for request in of_the_store:
        timed(request, {})
        yield f"`{request}`", timed(request, {}), *[""] * (len(SHAPES) - 1)


def over_http(place):
    with Serving(place) as server:

        def fetch(path):
            reply = server.http.request("GET", path)
            assert reply.status == 200, (path, reply.data)

        def timed(path, runs):
            return 1000 * seconds(partial(fetch, path.format(**runs)))

        return list(rows_of(timed, PATHS_OF_A_RUN, PATHS))


def mcp_client(place):
    arguments = ["mcp", "--store", place]
    return Client(StdioServerParameters(command=COMMAND, args=arguments, env={"OTEL_TRAJECTORY_KEY": KEY}))


async def over_mcp(place):
    async with mcp_client(place) as client:
        loop = asyncio.get_running_loop()

        def timed(name, runs):
            arguments = {key: value.format(**runs) for key, value in (TOOLS | TOOLS_OF_A_RUN)[name].items()}
            started = time.perf_counter()
            assert (
                not asyncio.run_coroutine_threadsafe(client.call_tool(name, arguments), loop)
                .result()
                .is_error
            )
            return 1000 * (time.perf_counter() - started)

        return await asyncio.to_thread(list, rows_of(timed, TOOLS_OF_A_RUN, TOOLS))


def main(peers=False):
    with tempfile.TemporaryDirectory() as parent:
        places = {
            "SQLite": f"{parent}/sqlite",
            "embedded ClickHouse": f"clickhouse+chdb://{parent}/clickhouse",
        }
        fill(places["SQLite"])
        with ExitStack() as stack:
            stores = [stack.enter_context(trajectory.open_store(each, key=KEY)) for each in places.values()]
            list(copy_store(*stores))
            for store in stores:
                store.run_checks()
        for engine, place in places.items():
            print_table(
                f"The API, the viewer's server and MCP over {RUNS} runs on {engine}, in milliseconds",
                ["Request", *SHAPES.values()],
                [*over_http(place), *asyncio.run(over_mcp(place))],
            )


if __name__ == "__main__":
    main()
