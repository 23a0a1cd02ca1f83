"""A trajectory in short forms that an assertion can spell out."""


def outline(run):
    """Each step in a word: its kind or tool, its status unless ok, and a sub-run's steps in brackets."""
    words = []
    for step in run.steps:
        word = step.action.name if getattr(step, "action", None) else step.kind
        word += "" if step.status == "ok" else f":{step.status}"
        words.append(f"{word}[{outline(step.run)}]" if step.kind == "delegation" else word)
    return " ".join(words)


def ending(run):
    return run.termination and (run.termination.reason, run.termination.cause)


def gap_kinds(run):
    return [gap.kind for gap in run.gaps]
