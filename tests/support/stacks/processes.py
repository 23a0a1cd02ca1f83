"""Runs commands in fresh processes that are forked from one which has imported the frameworks."""

import asyncio
import inspect
import json
import multiprocessing
import os
import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path

from support.scripted_openai import ScriptedOpenAI

_PRELOADED = """
    agents anthropic google.adk.runners google.adk.models.google_llm langchain.agents langchain_openai
    mcp.server openai.resources pydantic_ai.models.openai strands.models.openai genai_prices.data phonenumbers
    otel_trajectory.cli.main otel_trajectory.replaying.tally otel_trajectory.testing
"""
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(_PRELOADED.split())


@dataclass
class Finished:
    code: int
    out: str
    err: str
    requests: list

    @property
    def result(self):
        assert self.out, self.err
        return json.loads(self.out)


def command(folder, script, *words, **variables):
    """`otel-trajectory`, against a scripted model. With no script there is no key, and nothing to reach."""
    return _finished(folder, script, variables, _command, [str(word) for word in words])


def record(folder, script, agent, task, *, own_run=True, **variables):
    """Run the agent as production would, as the run `4471`. An exception of the agent's is recorded."""
    return _finished(folder, script, variables, _record, agent, task, own_run)


def _finished(folder, script, variables, function, *arguments):
    with ScriptedOpenAI(script or [], keep_alive=True) as api:
        environment = os.environ | api.environment | variables
        if script is None:
            environment = {
                name: value for name, value in environment.items() if not name.endswith("_API_KEY")
            }
        process = _context.Process(target=_run, args=(folder, environment, function, arguments))
        process.start()
        process.join(120)
        process.kill()
    return Finished(process.exitcode, *((folder / name).read_text() for name in ("out", "err")), api.requests)


def _run(folder, environment, function, arguments):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, str(folder))
    sys.stdout, sys.stderr = (Path(name).open("w", buffering=1) for name in ("out", "err"))  # noqa: SIM115
    function(*arguments)


def _command(words):
    from otel_trajectory.cli.main import main

    main(words)


def _record(agent, task, own_run):
    import otel_trajectory as trajectory

    trajectory.install()
    function = pkgutil.resolve_name(agent)
    function = trajectory.run(task, run_id="4471")(_awaited(function)) if own_run else _awaited(function)
    try:
        function(task)
    finally:
        trajectory.flush()


def _awaited(function):
    return lambda task: asyncio.run(returned) if inspect.iscoroutine(returned := function(task)) else returned
