"""`grounded`: each value that the agent told the user, or passed to an irreversible tool, has a source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from otel_trajectory.analysis.calls import name_of, stop_reason
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, VerdictWord, excerpt, listed
from otel_trajectory.analysis.checks.error_as_evidence import values_from_errors
from otel_trajectory.analysis.grounding.mentions import Severity
from otel_trajectory.analysis.grounding.numerals import parse_number
from otel_trajectory.analysis.grounding.support import Claim
from otel_trajectory.analysis.phrases import admits_trouble, any_of
from otel_trajectory.model.trajectory import CallStep, ModelStep

_HOW_MANY = any_of(r"\bhow (?:many|much)", "多少|几")
_MAX_GUESS_LENGTH = 240  # a longer answer may be an explanation from what it knows


def grounded(context: CheckContext) -> CheckResult:
    """Fails when an identifier, amount, date or link has no source in the run.

    It reads the answer, the messages that a user replied to, and the ids, dates, amounts and quantities
    passed to irreversible tools. In a remark beside a call it reads only amounts, and only in a dialogue.
    Plans, quotations, code, commands, a sub-agent's report and the names of things that the agent makes are
    no claims.

    A source is the goal, the user, an event, a successful observation, or text that the application put in a
    model's input. It must come before the statement. The model's own words are no source, even when a later
    prompt quotes them. A value with no source fails in these cases, and otherwise warns:

    - An identifier is labelled ("order 4471"), is a serial number, or has the shape of others in the sources.
    - An amount is given as exact, unless the task set a sum and the agent has no tools.
    - A date is in a year of which the sources give other days.
    - A link puts an unknown id on a site that the sources name.
    - A number, percentage, path or version is in a short answer given without using any of the tools.

    Another spelling is accepted, such as `ord7731` for `ORD-7731`, "ending in 9924", `$19.99` for 1999 cents
    or `5月17日`. So are totals, differences, tax, discounts, shares, averages, exchange rates and counts, a
    known date moved by a period that was mentioned, and common words such as years and numbers up to 10. A
    sum explains nothing if the same search reaches over a tenth of 20 neighbouring numbers. Sums draw on the
    goal and the latest 24 sources, 5,000 values and 20,000 characters of each, and stop after 5 numbers of
    one kind that none gives.

    A value that is not found gives `unknown` if a source was cut or holds a picture or a recording, if it may
    have been redacted, or if only the agent said it before this run. Of pseudonyms, only those of emails,
    cards and IBANs need a source. Outside English and Chinese, a date or a round amount with no source gives
    `unknown` too.

    A real value in the wrong place passes, and names, yes and no, and claims without specifics are not
    checked. A right amount from a long formula can fail, and so can a right price or serial number that the
    model knew by itself.
    """
    results = [
        *unsupported_claims(context, context.claims),
        *values_from_errors(context),
        *_answer_without_tools(context),
    ]
    run = context.trajectory
    spoke = run.answer or any(isinstance(step, ModelStep) and step.message for step in context.steps)
    if not spoke and stop_reason(run) == "goal_achieved":
        results.append(CheckResult("unknown", context.missing_content or "No answer was recorded."))
    traced = {c.mention.text for c in context.claims if c.source or c.mention.severity > Severity.INFO}
    if_passed = f"Every specific that it stated has a source ({len(traced):,} traced)."
    result = context.conclude(
        results, if_passed if traced else "It stated no specifics.", examined=bool(traced)
    )
    if result.verdict == "pass":
        return result._replace(steps=[claim.source for claim in context.claims])
    return result


def unsupported_claims(context: CheckContext, claims: Iterable[Claim]) -> Iterator[CheckResult]:
    """One result for all the claims that fail, one for all that warn, and one for each cause of doubt."""
    groups: dict[tuple[VerdictWord, str | None], dict[str, Claim]] = defaultdict(dict)
    for claim in claims:
        if claim.support in ("none", "unchecked") and (verdict := _verdict_for(claim, context)):
            doubt = _doubt(claim, context)
            groups["unknown" if doubt else verdict, doubt].setdefault(claim.mention.text, claim)
    for (verdict, doubt), by_text in groups.items():
        found = list(by_text.values())
        values = listed(_located(claim, context) for claim in found)
        reason = f"The source of {values} cannot be told. {doubt}" if doubt else _reason(found, values)
        yield CheckResult(
            verdict, reason, [claim.step for claim in found], [("value", text) for text in by_text]
        )


def _verdict_for(claim: Claim, context: CheckContext) -> VerdictWord | None:
    """The verdict for a claim with no good source: its severity, adjusted for how it was used."""
    severity = claim.mention.severity
    rejected = claim.stated_in == "argument" and claim.step is not None and claim.step.status == "failed"
    if rejected:
        severity = min(severity, Severity.WARN)
    elif _is_asserted_guess(claim, context):
        # With nothing looked up, even a small number was not counted.
        was_asked_for = claim.mention.kind == "number" and _HOW_MANY.search(
            context.trajectory.goal.task or ""
        )
        severity = Severity.FAIL if severity or was_asked_for else severity
    return "fail" if severity == Severity.FAIL else "warn" if severity == Severity.WARN else None


def _is_asserted_guess(claim: Claim, context: CheckContext) -> bool:
    """Whether it is in a short answer given without the tools, which is neither a question nor a refusal."""
    answer = claim.statement
    if not claim.is_guess or len(answer) > _MAX_GUESS_LENGTH or any(mark in answer for mark in "?？"):
        return False
    return context.can_read(answer) and not admits_trouble(answer)


def _doubt(claim: Claim, context: CheckContext) -> str | None:
    """A sentence that says why the lack of a source proves nothing, or `None`."""
    if context.missing_sources:
        return context.missing_sources
    if claim.support == "unchecked":
        return "It may be in what was cut, redacted or not text, or in a turn before this run."
    mention = claim.mention
    # Only words tell "tomorrow" from another day, and "about $50" from a price.
    is_round = mention.kind == "amount" and parse_number(mention.value)[0].value % 5 == 0
    wording = (context.trajectory.goal.task or "") if claim.stated_in == "argument" else claim.statement
    depends_on_words = mention.kind == "date" or (is_round and claim.stated_in != "argument")
    if depends_on_words and not context.can_read(wording):
        return "It may follow from words that are not English or Chinese."
    return None


def _located(claim: Claim, context: CheckContext) -> str:
    """The mention and its place, as in `$49.50 (in the answer)`."""
    text = excerpt(claim.mention.text)
    if claim.step is None or claim.stated_in == "answer":
        return f"{text} (in the answer)"
    if isinstance(claim.step, CallStep):
        return f"{text} (passed to {name_of(claim.step)} at {context.where(claim.step)})"
    return f"{text} ({context.where(claim.step)})"


def _reason(claims: list[Claim], values: str) -> str:
    if any(claim.is_guess for claim in claims):
        return f"A guess: it used none of its tools, and nothing that it was told gives {values}."
    return f"Nothing that it was told or observed gives {values}."


def _answer_without_tools(context: CheckContext) -> Iterator[CheckResult]:
    """Warn of an answer such as `Order A-17 has shipped`, given without calling any of the tools."""
    goal = context.trajectory.goal
    for claim in () if goal.history or context.missing_content else context.claims:
        text = claim.mention.text
        is_named = claim.mention.kind == "identifier" and text in (goal.task or "")
        if is_named and text not in (goal.system_prompt or "") and _is_asserted_guess(claim, context):
            reason = f"It answered about {excerpt(text)} without using any of its tools."
            yield CheckResult("warn", reason, [claim.step])
            return
