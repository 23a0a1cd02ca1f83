"""How often the checks raise an alarm on real runs, and how often `grounded` notices a changed value.

Run: python benchmarks/check_quality.py FOLDER, where FOLDER/tau-bench/gpt-4o-airline.json is the file of that
name in sierra-research/tau-bench. Each folder in FOLDER/agent-runs has chat logs in runs.jsonl.gz, and in
answers.jsonl the outcome that their authors gave each: {"id": ..., "passed": true}.
"""

import hashlib
import random
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.settings import load_settings
from support.shopping_runs import shopping_run
from support.tampering import KINDS, sound_runs, verdicts_after_tampering
from support.tau_bench import labelled_runs, tau_bench_runs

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


def is_held_out(run):
    return hashlib.sha256(run.run_id.encode()).digest()[0] % 2 == 1


def alarms(name, runs, settings=None):
    """A row for all the runs, and one for the half that is kept out of sight while the rules are changed."""
    judged = [(run, passed, gravest(check(run, settings=settings))) for run, passed in runs]
    for part, chosen in (("all", judged), ("held out", [each for each in judged if is_held_out(each[0])])):
        groups = [[word for _, passed, word in chosen if passed == wanted] for wanted in (True, False)]
        row(
            name,
            part,
            *(cell for words in groups for cell in (len(words), words.count("fail"), words.count("warn"))),
        )


def gravest(verdicts):
    words = {verdict.verdict for verdict in verdicts}
    return next((word for word in ("fail", "warn") if word in words), None)


def changed_values(airline, shop):
    airline = sound_runs(airline)
    table("Runs", "Changed", "Trials", "fail", "warn")
    for name, runs, kind in [
        *(("tau-bench", airline, kind) for kind in KINDS),
        ("shop", sound_runs(shop[:200]), "amount"),
    ]:
        words = [word for seed in SEEDS for word in verdicts_after_tampering(runs, kind, random.Random(seed))]
        row(name, f"one {kind}", len(words), share(words, "fail"), share(words, "warn"))
    words = [check(run, "grounded")[0].verdict for run in shop]
    row("shop", "nothing", len(words), share(words, "fail"), share(words, "warn"))


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    runs = tau_bench_runs(Path(sys.argv[1]))
    table("Runs", "Part", "Passing", "fail", "warn", "Failing", "fail", "warn")
    alarms("tau-bench", runs, SETTINGS)
    for folder in sorted(Path(sys.argv[1]).glob("agent-runs/*/")):
        alarms(folder.name, labelled_runs(folder))
    chance = random.Random(2027)
    changed_values([run for run, _ in runs], [shopping_run(chance) for _ in range(SHOPPING_RUNS)])


if __name__ == "__main__":
    main()
