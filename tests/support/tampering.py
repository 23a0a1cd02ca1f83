"""Change one value in what an agent said, to measure how often `grounded` notices.

Values are picked by plain patterns of their own, so that the check is not marking its own homework.
"""

import json
import re
import string

from otel_trajectory.analysis.checks.runner import check

_ID_FIELD = re.compile(r'"\w*(?:id|number)": ?"([\w-]{4,})"')
_DOLLARS = re.compile(r"(?<=\$)\d[\d,]*\d(?:\.\d\d)?")
_DAY_OF_MONTH = re.compile(r"(?:(?<=\b[A-Z][a-z]{2} )|(?<=\d{4}-\d\d-))[0-2]\d\b(?!:)")


def identifiers(run, message):
    """Those that some tool took or gave in a field named `...id` or `...number`."""
    calls = [step for step in run.steps if step.kind == "tool"]
    values = [
        v for step in calls for v in (step.action.arguments, step.observation and step.observation.content)
    ]
    known = _ID_FIELD.findall(" ".join(v if isinstance(v, str) else json.dumps(v) for v in values))
    return [match for match in re.finditer(r"[\w-]+", message) if match[0] in known]


def another_identifier(text, chance):
    """One of the same shape: each digit is another digit, and each capital another capital."""
    alphabets = [next((a for a in (string.digits, string.ascii_uppercase) if c in a), c) for c in text]
    return "".join(map(chance.choice, alphabets))


def another_amount(text, chance):
    value = float(text.replace(",", "")) * chance.choice(
        [chance.uniform(0.6, 0.97), chance.uniform(1.03, 1.5)]
    )
    return f"{value:.2f}" if "." in text else f"{value:.0f}"


KINDS = {
    "identifier": (identifiers, another_identifier),
    "amount": (lambda run, message: list(_DOLLARS.finditer(message)), another_amount),
    "date": (
        lambda run, message: list(_DAY_OF_MONTH.finditer(message)),
        lambda _, chance: f"{chance.randint(1, 28):02}",
    ),
}


def tampered(run, kind, chance):
    """A copy of the run with one value of this kind changed to one that it has nowhere, and that value."""
    find, another = KINDS[kind]
    spoken = [(n, step.message) for n, step in enumerate(run.steps) if step.kind == "model" and step.message]
    if not (places := [(n, match) for n, message in spoken for match in find(run, message)]):
        return None
    position, match = chance.choice(places)
    everything = run.model_dump_json()
    for _ in range(100):
        value = another(match[0], chance)
        taken = (
            rf"\d{{4}}-\d\d-{value}|[A-Z][a-z]{{2}} 0?{int(value)}(?!\d)"
            if kind == "date"
            else rf"\b{value}\b"
        )
        if not re.search(taken, everything):
            message = match.string[: match.start()] + value + match.string[match.end() :]
            steps = list(run.steps)
            steps[position] = steps[position].model_copy(update={"message": message})
            answer = message if run.answer == match.string else run.answer
            return run.model_copy(update={"steps": steps, "answer": answer}), value
    return None


def sound_runs(runs):
    return [run for run in runs if check(run, "grounded")[0].verdict != "fail"]


def verdicts_after_tampering(sound, kind, chance):
    """What `grounded` says of each of some `sound_runs`, once one value in it is changed."""
    copies = filter(None, (tampered(run, kind, chance) for run in sound))
    return [check(copy, "grounded")[0].verdict for copy, _ in copies]
