import json
from html.parser import HTMLParser
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Action, Label, ModelStep, ToolStep, Trajectory
from otel_trajectory.rendering import html
from otel_trajectory.rendering.links import trace_links
from otel_trajectory.rendering.markup import changes_html, value_html
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.timeline import Timeline
from otel_trajectory.settings import Settings
from support.sample_trajectories import resumed_trajectory, retrieving_trajectory, trajectory_saying
from support.scripted_runs import Script, at

LINKED = Settings(jaeger_url="http://localhost:16686", grafana_url="http://localhost:3000/")
MARKUP = "\"'><script>alert(1)</script></style></title><img src=x onerror=alert(1)>{{ 7 * 7 }}"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(str(source))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def shape(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.elements]

    def values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]


def report_saying(text):
    return html.report_html(trajectory_saying(text), [Verdict(text, text, "fail", text, (text,))], LINKED)


@pytest.mark.parametrize("render", [report_saying, lambda text: html.notebook_html(trajectory_saying(text))])
def test_stored_markup_adds_no_element_or_attribute(render):
    page = Page(render(MARKUP))
    assert page.shape() == Page(render("x" * len(MARKUP))).shape()
    assert page.text.count(MARKUP) > 30


def test_a_report_loads_nothing_and_its_inner_links_all_land():
    page = Page(
        html.report_html(resumed_trajectory(), [Verdict("4471", "x", "fail", "", ("t3", "t4"))], Settings())
    )
    assert not page.values("src") and not {"script", "link"} & {tag for tag, _ in page.elements}
    assert {unquote(href) for href in page.values("href")} <= {f"#{id}" for id in page.values("id")}
    assert "#step-t4" in page.values("href")


def test_a_report_cuts_nothing_and_a_notebook_says_what_it_cut():
    script = Script()
    for n in range(203):
        script.tool("lookup", result="x" * 30_000 + "END" if n == 0 else n, id=str(n))
    run = script.stop("goal_achieved")
    report, notebook = Page(html.report_html(run, [], Settings())), Page(run._repr_html_())
    assert "END" in report.text and "step-202" in report.values("id")
    assert "26,003 more characters not shown" in notebook.text and "3 more steps" in notebook.text


def test_without_jinja_a_notebook_gets_the_text_and_a_report_a_clear_error(monkeypatch):
    monkeypatch.setattr(html, "find_spec", lambda name: None)
    page = Page(html.notebook_html(Script(MARKUP).stop("goal_achieved")))
    assert page.shape() == [("pre", [])] and f"Goal      {MARKUP}" in page.text
    with pytest.raises(ConfigurationError, match="server` extra"):
        html.report_html(Script().stop("goal_achieved"), [], Settings())


def test_pseudonyms_are_marked():
    page = Page(value_html({"to": "Write to [email:0a1b:0123456789ab] today"}).html)
    assert [tag for tag, _ in page.elements] == ["dl", "dt", "dd", "p", "mark"]


def test_a_limit_bounds_a_value_of_any_shape():
    for value in ("x" * 10**5, {str(n): "" for n in range(10**4)}, [{}] * 10**4, {"k" * 10**5: 1}):
        shown = value_html(value, limit=100)
        assert len(shown.html) < 4000 and shown.left_out > 10_000


def test_a_span_link_names_the_span_in_each_backend():
    jaeger, tempo = trace_links(LINKED, "ab12", "cd34", at(0))
    assert jaeger.url == "http://localhost:16686/trace/ab12?uiFind=cd34"
    address = urlsplit(tempo.url)
    (pane,) = json.loads(parse_qs(address.query)["panes"][0]).values()
    assert (address.path, pane["queries"][0]["query"]) == ("/explore", "ab12")
    assert pane["panelsState"] == {"trace": {"spanId": "cd34"}}
    assert int(pane["range"]["from"]) < at(0).timestamp() * 1000 < int(pane["range"]["to"])


def test_an_hours_wait_takes_a_sliver_of_the_timeline():
    timeline = Timeline(Outline(resumed_trajectory()))
    (wait,) = timeline.waits
    assert (wait.words, round(wait.width)) == ("1h 00m", 4)
    assert [round(mark.width) for mark in timeline.marks() if mark.lane == "model"] == [12, 24]
    assert timeline.cost_path() == "M0 100H0L12 75H76L100 0H100"


def test_a_crowded_timeline_stays_small_and_keeps_the_one_failure():
    script = Script()
    for n in range(5000):
        script.tool("lookup", status="failed" if n == 2501 else "ok")
    marks = Timeline(Outline(script.stop("goal_achieved"))).marks()
    assert len(marks) <= 200
    assert [mark.position for mark in marks if mark.style == "bad"] == [2501]


def test_steps_without_times_are_spaced_evenly():
    steps = [ModelStep(id="m"), ToolStep(id="t", action=Action(name="lookup"))]
    timeline = Timeline(Outline(Trajectory(run_id="4471", steps=steps)))
    assert (timeline.timed, [mark.x for mark in timeline.marks()], timeline.cost_path()) == (
        False,
        [0, 50],
        None,
    )


def report(run, *verdicts, settings=LINKED):
    return Page(html.report_html(run, verdicts, settings))


def test_markdown_is_formatted_with_its_source_and_can_load_or_link_nothing():
    source = (
        f"# Done\n\n**Paid** in __init__.py, C:\\*.txt &amp; {MARKUP}\n\n| a |\n|--:|\n| `b` |\n\n"
        "![x](http://example.com/x.png) [go](http://example.com/a) [no](javascript:alert(1)) <http://e.com>\n"
        f"```{MARKUP}\n{MARKUP}\n```"
    )
    shown = value_html(source, markdown=True)
    page = Page(shown.html)
    assert {"h5", "strong", "table", "code", "pre"} <= {tag for tag, _ in page.elements}
    assert not {"a", "img", "script"} & {tag for tag, _ in page.elements}
    assert {name for _, attributes in page.elements for name in attributes} == {"class"}
    assert f"Paid in __init__.py, C:\\*.txt &amp; {MARKUP}" in page.text
    assert "go (http://example.com/a)" in page.text
    assert Page(shown.source).text == source
    assert value_html("2 * 3 * 4 is 24.", markdown=True).source is None


@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_a_nested_value_is_laid_out_with_its_lines_and_program_output_keeps_its_columns(encode):
    listing = "$ ls -l\n-rw-r--r--   12 hello.txt"
    page = Page(value_html(encode({"jobs": [{"out": listing, "size": [1, 2]}]})).html)
    assert page.text == f"jobsout{listing}size[1, 2]"
    assert page.values("class") == ["output", "json"]


def test_changed_words_are_marked_and_what_two_long_texts_share_is_left_out():
    filler = "Be careful with refunds. " * 250
    old, new = changes_html(f"Hi. {filler}Never pay <twice>.", f"Hello. {filler}Always pay <twice>.")
    assert "<del>Hi</del>" in old.html and "<del>Never</del> pay &lt;twice&gt;." in old.html
    assert "<ins>Always</ins>" in new.html and len(new.html) < 400


def test_a_report_points_out_and_holds_what_the_model_was_sent():
    text = report(retrieving_trajectory()).text
    for words in ("Text that no step gave", "A result was trimmed", "3 earlier messages no longer sent"):
        assert words in text
    assert "Its messages 1 to 2, unchanged." in text and "temperature0.2" in text


def test_the_context_is_plotted_in_tokens_or_else_in_characters():
    run = retrieving_trajectory()
    assert [bar.share for bar in sorted(Timeline(Outline(run)).context_bars())] == [0.25, 1, 0.5]
    for step in run.steps[::2] + run.steps[-1:]:
        step.usage.input_tokens = None
    sizes = [sum(len(turn.content) for turn in whole.messages) + 9 for _, whole in run.inputs()]
    assert Outline(run).context == (dict(zip(["m1", "m2", "m3"], sizes, strict=True)), "character")


def test_a_report_has_long_messages_and_every_label_whole():
    long = "word " * 400
    feedback = [
        Label(name="outcome", value="pass", good=True, by="ana", at=at(5)),
        Label(name="outcome", value="fail", good=False, by="ana", at=at(9), comment="Wrong order", step="t"),
        Label(name="note", value=f"{long}LABEL"),
    ]
    text = report(Script().tool("a", id="t").stop("error", message=f"{long}STOP", feedback=feedback)).text
    for words in ("STOP", "LABEL", "by ana, 2027-03-01 09:00:09 UTC", "Wrong order", "Look first at step 1"):
        assert words in text
    assert text.index("History: 1 earlier entry") < text.index("outcome=pass")


def test_checks_give_one_sentence_a_fault_no_idle_tick_and_a_judges_quotations():
    page = report(
        resumed_trajectory(),
        Verdict("4471", "first", "fail", "It guessed.", ("t3",)),
        Verdict("4471", "second", "fail", "It guessed again.", ("t3",), same_as="first"),
        Verdict("4471", "idle", "pass", "No budget.", examined=False),
        Verdict(
            "4471", "judge", "warn", "Rude.", ("m2",), model="large", quotes=("Refunded.",), cause="Haste."
        ),
    )
    assert "first, second" in page.text and "again" not in page.text
    assert "Nothing to examine: idle" in page.text and "pass" not in page.values("class")
    assert "“Refunded.”step6Cause:Haste.Judgedbylarge" in "".join(page.text.split())


def test_a_run_from_a_transcript_has_no_links_to_traces():
    run = trajectory_saying("text")
    assert "Jaeger" in report(run).text
    assert "Jaeger" not in report(run.model_copy(update={"imported": True})).text
