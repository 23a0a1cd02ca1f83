"""`tool` below a framework's own decorator."""

import pytest

import otel_trajectory as trajectory
from support.recording import run_python

pytest.importorskip("openinference.instrumentation.langchain")

AGENT = '''
    from contextlib import nullcontext
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from openinference.instrumentation.langchain import LangChainInstrumentor

    trajectory.install()
    LangChainInstrumentor().instrument()

    class ScriptedModel(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    @trajectory.tool(irreversible=True)
    def refund(order_id: str) -> str:
        """Pay an order back."""
        return "Paid."

    call = {"id": "call-1", "name": "refund", "args": {"order_id": "A-17"}}
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Refunded.")]))
    with trajectory.run("Refund A-17") if sys.argv[1] == "True" else nullcontext():
        create_agent(model, [refund]).invoke({"messages": ["Refund A-17"]})
'''


@pytest.mark.parametrize("is_in_a_run", [False, True])
def test_a_wrapped_tool_of_a_langchain_agent_is_one_step_of_its_run(is_in_a_run, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    run_python(AGENT, is_in_a_run)

    with trajectory.open_store() as store:
        (run,) = store.find()
    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert run.steps[1].action.irreversible
