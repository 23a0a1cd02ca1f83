"""Seeded groups of runs, as a comparison reads them, from a simulated support agent.

A task's difficulty drives how many tools are called, which drives steps, tokens, cost and time, and the odds
of each failure, check, verdict and label. So the 45 or so metrics are skewed, sparse and correlated.
"""

from dataclasses import dataclass
from random import Random

from otel_trajectory.model.comparison import RunMetrics

TOOLS = {"search": 1.6, "get_order": 1.0, "get_user": 0.8, "refund": 0.3, "email": 0.2, "exchange": 0.1}
TOOLS |= {"escalate": 0.04, "translate": 0.02}
CLASSES = {"limit: max_steps": 0.03, "check grounded": 0.025, "model: RateLimitError": 0.015}
CLASSES |= {"abandoned": 0.005, "tool email: SMTPError": 0.004, "error: KeyError": 0.002}
TIMEOUT = "tool refund: TimeoutError"
CHECKS = ("grounded", "stopped_well", "irreversible_justified", "error_as_evidence")


@dataclass(frozen=True)
class Release:
    timeouts: float = 0.05
    price: float = 1.0
    searches: float = 1.0
    judged: float = 0.3


def difficulty(random):
    """It has a mean of 1."""
    return random.gammavariate(3, 1 / 3)


def simulated_run(random, run_id, task, hard, release, conversation=None):
    values, calls, seconds = {}, 0, 0.0
    for tool, rate in TOOLS.items():
        rate *= hard * (release.searches if tool == "search" else 1)
        if count := int(rate * random.expovariate(1) + random.random()):
            time = random.lognormvariate(-1, 1)
            values[f"tool_use {tool}"] = count
            values[f"tool_errors {tool}"] = sum(random.random() < 0.04 * hard for _ in range(count)) / count
            values[f"tool_seconds {tool}"] = round(time, 6)
            calls, seconds = calls + count, seconds + count * time
    odds = {TIMEOUT: release.timeouts, **CLASSES}
    is_failed = random.random() < hard * sum(odds.values())
    failure = unreviewed = random.choices(list(odds), list(odds.values()))[0] if is_failed else None
    turns = 40 if failure == "limit: max_steps" else calls + 1
    tokens = int(random.lognormvariate(7, 0.5) * turns**1.3)
    values |= {
        "steps": turns + calls,
        "tokens": tokens,
        "cost": round(tokens * 3e-6 * release.price, 9),
        "seconds": round(seconds + turns * random.lognormvariate(0.3, 0.6), 6),
    }
    for check in CHECKS:
        if failure == f"check {check}" or random.random() < 0.8:
            has_failed = failure == f"check {check}" or (is_failed and random.random() < 0.15)
            values[f"check {check}"] = int(has_failed)
    if random.random() < 0.05 * hard:
        values["check_warning retry_masked"] = 1
    for key, share in (("judge task_done", release.judged), ("label helpful", 0.15)):
        if random.random() < share:
            values[key] = int(random.random() < (0.8 if is_failed else 0.08 * hard))
            failure = failure or (key if values[key] else None)
    if random.random() < 0.2:
        values["label_mean rating"] = random.choice((1, 2, 3) if failure else (3, 4, 5, 5))
    return RunMetrics(run_id, values, task, conversation, failure, unreviewed)


def traffic(random, name, runs, release=Release(), *, trials=1, turns=1):
    """Runs of tasks that no other group has. Each task has `trials` runs, or is a conversation of `turns`."""
    hard = [difficulty(random) for _ in range(runs)]
    return [
        simulated_run(
            random,
            f"{name}-{n}",
            f"{name}-task-{n // trials}",
            hard[n // (trials * turns)],
            release,
            f"{name}-conversation-{n // turns}" if turns > 1 else None,
        )
        for n in range(runs)
    ]


def same_tasks(random, runs, tasks, a=Release(), b=Release(), *, drift=0.0):
    """Two groups that did the same tasks. With `drift`, chance makes a task harder for a whole group."""
    hard = [difficulty(random) for _ in range(tasks)]
    groups = []
    for name, release in (("a", a), ("b", b)):
        own = [each * random.lognormvariate(-(drift**2) / 2, drift) for each in hard]
        groups.append(
            [
                simulated_run(random, f"{name}-{n}", f"task-{n % tasks}", own[n % tasks], release)
                for n in range(runs)
            ]
        )
    return groups


def unpaired(runs_a, runs_b, **options):
    return lambda random, b: (
        traffic(random, "a", runs_a, **options),
        traffic(random, "b", runs_b, b, **options),
    )


def paired(runs, tasks, **options):
    return lambda random, b: same_tasks(random, runs, tasks, b=b, **options)


def simulate(design, release, times, seed=0):
    """The groups of `times` comparisons of the usual release with `release`."""
    return (design(Random(f"{seed}-{n}"), release) for n in range(times))
