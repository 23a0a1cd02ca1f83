"""A call that the application makes beside its agent is a sub-run, and never the run's goal or answer."""

import pytest

from support.messages import says

ASKED = [says("system", "Help hikers."), says("user", "When does water boil here?")]
ANSWER = "At about 93 degrees."
TITLE = [says("system", "Write a short title for this conversation."), says("user", f"Hiker: … {ANSWER}")]


@pytest.mark.parametrize("has_agent", [True, False])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_call_that_names_the_chat_is_set_aside(t, has_agent, is_first):
    request = t.span()
    if is_first:
        t.model(request, "Boiling", TITLE)
    t.model(t.agent(request) if has_agent else request, ANSWER, ASKED)
    if not is_first:
        t.model(request, "Boiling", TITLE)
    run = t.fold()
    assert (run.goal.task, run.answer, run.usage.input_tokens) == ("When does water boil here?", ANSWER, 200)


@pytest.mark.parametrize(
    ("prompt", "answer"), [("Suggest a next question.", ANSWER), (f"Translate: {ANSWER}", "Later")]
)
def test_a_call_after_the_agent_gives_the_answer_only_if_it_works_on_the_agents(t, prompt, answer):
    request = t.span()
    t.model(t.agent(request), ANSWER, ASKED)
    t.model(request, "Later", [says("user", prompt)])
    assert t.fold().answer == answer


def test_an_application_whose_only_job_is_a_title_has_that_answer(t):
    t.model(t.span(), "Boiling", TITLE)
    assert t.fold().answer == "Boiling"


def test_spring_ais_usage_is_left_alone_where_it_cannot_be_a_running_total(t):
    loop, asks = t.span(), {"gen_ai.response.finish_reasons": ["TOOL_CALLS"]}
    t.model(loop, tokens=(300, 20), more=asks, scope="org.springframework.boot")
    t.model(loop, tokens=(350, 25), scope="org.springframework.boot")
    assert t.fold().usage.input_tokens == 650
