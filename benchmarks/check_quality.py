"""How often each check raises an alarm on real runs, and how often `grounded` notices a changed value.

Run: python benchmarks/check_quality.py FOLDER, where FOLDER/tau-bench/gpt-4o-airline.json is the file of that
name in sierra-research/tau-bench. Whether a run passed is the reward that the benchmark's authors gave it.
"""

import random
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from otel_trajectory.analysis.checks.runner import BUILT_IN, check
from otel_trajectory.settings import load_settings
from support.shopping_runs import shopping_run
from support.tampering import KINDS, verdicts_after_tampering
from support.tau_bench import tau_bench_runs

# The logs do not say which tools are irreversible. These are the ones that change the airline's records.
SETTINGS = load_settings(irreversible_tools=["book_*", "cancel_*", "update_*", "send_*"])
SHOPPING_RUNS = 1000
SEEDS = range(5)


def share(words, word):
    return f"{Counter(words)[word] / len(words):.1%}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|")


def table(*headers):
    print()
    row(*headers)
    print("|---" * len(headers) + "|")


def alarms(runs):
    groups = [
        [check(run, settings=SETTINGS) for run, reward in runs if reward == wanted] for wanted in (1, 0)
    ]
    passing, failing = map(len, groups)
    table("Check", f"{passing} passing: fail", "warn", f"{failing} failing: fail", "warn")
    for name in (*BUILT_IN, None):
        worst = [[gravest(verdicts, name) for verdicts in group] for group in groups]
        row(
            f"`{name}`" if name else "any",
            *(share(words, word) for words in worst for word in ("fail", "warn")),
        )


def gravest(verdicts, name):
    words = {verdict.verdict for verdict in verdicts if name in (None, verdict.check)}
    return next((word for word in ("fail", "warn") if word in words), None)


def changed_values(airline, shop):
    table("Runs", "Changed", "Trials", "fail", "warn")
    for name, runs, kind in [
        *(("tau-bench", airline, kind) for kind in KINDS),
        ("shop", shop[:200], "amount"),
    ]:
        words = [word for seed in SEEDS for word in verdicts_after_tampering(runs, kind, random.Random(seed))]
        row(name, f"one {kind}", len(words), share(words, "fail"), share(words, "warn"))
    words = [check(run, "grounded")[0].verdict for run in shop]
    row("shop", "nothing", len(words), share(words, "fail"), share(words, "warn"))


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    runs = tau_bench_runs(Path(sys.argv[1]))
    alarms(runs)
    chance = random.Random(2027)
    changed_values([run for run, _ in runs], [shopping_run(chance) for _ in range(SHOPPING_RUNS)])


if __name__ == "__main__":
    main()
