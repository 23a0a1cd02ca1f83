"""A wrapped tool holds back only itself, and never another function of its name."""

import sys
from types import ModuleType

import pytest

import otel_trajectory as trajectory
from support.replaying import TASK, case_from, ran, record, replay_unchanged

# Each has an `agent`, and gets to its tool in another way. `MARK` is its decorator.
PROGRAMS = {
    "global": "@MARK\ndef wire(): ran.append(1)\ndef agent(task): wire()",
    "method": "class Bank:\n  @MARK\n  def wire(self): ran.append(1)\n  def ask(self, task): self.wire()\n"
    "agent = Bank().ask",
    "closure": "def make():\n  @MARK\n  def wire(): ran.append(1)\n  return lambda task: wire()\n"
    "agent = make()",
    "table": "@MARK\ndef pay(): ran.append(1)\nTOOLS = {'wire': pay}\ndef agent(task): TOOLS['wire']()",
    "library's object": "import functools, types\n@MARK\ndef wire(): ran.append(1)\n"
    "box = types.SimpleNamespace(tools=[functools.partial(wire)])\ndef agent(task): box.tools[0]()",
    "late import": "@MARK\ndef wire(): ran.append(1)\n"
    "def agent(task):\n  import bank\n  getattr(bank, 'wire')()",
}


def agent_of(program, monkeypatch, *, is_wrapped):
    monkeypatch.setitem(sys.modules, "bank", bank := ModuleType("bank"))
    bank.ran, bank.MARK = ran, trajectory.tool(name="wire") if is_wrapped else lambda function: function
    exec(program, vars(bank))
    return bank.agent


def wrap_an_unrelated_tool():
    return trajectory.tool(lambda: "sent", name="wire")


@pytest.fixture(params=["wrapped", "another library's", "only offered"])
def recorded(request, recording):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "wire",
        "gen_ai.tool.call.result": "sent",
    }
    calls = {
        "wrapped": wrap_an_unrelated_tool(),
        "another library's": lambda: recording.tracer.start_span(
            "execute_tool wire", attributes=attributes
        ).end(),
        "only offered": lambda: None,
    }
    return record(lambda task: calls[request.param](), tools=["wire"])


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_agents_own_tool_decides_and_an_unrelated_one_does_not(program, recorded, monkeypatch, tmp_path):
    agent = agent_of(program, monkeypatch, is_wrapped=False)
    wrap_an_unrelated_tool()
    with pytest.raises(trajectory.ReplayRefused, match="for real: wire"), trajectory.replay(recorded):
        agent(TASK)
    with pytest.raises(trajectory.ReplayRefused, match="may not be the one that this agent calls"):
        case_from(recorded, tmp_path / "cases.jsonl").replay(agent)
    agent = agent_of(program, monkeypatch, is_wrapped=True)
    wrap_an_unrelated_tool()
    with trajectory.replay(recorded, on_miss=lambda name, arguments: None):
        agent(TASK)
    assert ran == []


@pytest.mark.parametrize("recorded", ["another library's", "only offered"], indirect=True)
def test_a_tool_that_nothing_shows_to_be_the_agents_is_refused_until_it_is_named(recorded):
    wrap_an_unrelated_tool()
    with pytest.raises(trajectory.ReplayRefused, match="for real: wire"), trajectory.replay(recorded):
        ran.append("the work of a tool that is no function")
    trajectory.replay(recorded, ignore="wire").require_safe()


def test_a_wrapped_tool_may_use_a_clients_method_of_the_same_name():
    class Bank:
        def wire(self):
            ran.append(1)

    bank = Bank()

    @trajectory.tool
    def wire():
        bank.wire()

    tools = {"pay": [wire]}

    def agent(task):
        tools["pay"][0]()

    with trajectory.replay(record(agent)):
        agent(TASK)
    assert (ran, bool(bank)) == ([], True)


def test_an_agents_method_may_call_a_wrapped_tool_of_its_own_name(monkeypatch):
    program = (
        "def make():\n  @MARK\n  def wire(): ran.append(1)\n  return wire\nTOOLS = {'pay': [make()]}\n"
        "class Bank:\n  def wire(self): TOOLS['pay'][0]()\n"
        "  def ask(self, task): self.wire()\nagent = Bank().ask"
    )
    agent = agent_of(program, monkeypatch, is_wrapped=True)
    with trajectory.replay(record(agent)):
        agent(TASK)
    assert ran == []


def test_a_function_that_is_wrapped_elsewhere_is_held_only_if_the_agent_wraps_it_too():
    def wire():
        ran.append(1)

    def wrapping(task):
        trajectory.tool(wire)()

    recorded = record(wrapping)
    replay_unchanged(recorded, wrapping)
    with pytest.raises(trajectory.ReplayRefused, match="for real: wire"), trajectory.replay(recorded):
        wire()
