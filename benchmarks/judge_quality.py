"""Scores `task_done` on public runs with known outcomes, beside the rules and a count of messages.

    python -m benchmarks.judge_quality choose PUBLIC_DATA > runs.jsonl    # --tuning gives other runs
    otel-trajectory ingest runs.jsonl && otel-trajectory judge --model NAME
    python -m benchmarks.judge_quality score PUBLIC_DATA

Some runs' ids tell their outcome. No request holds one, but a batch's `custom_id` does.
"""

import gzip
import hashlib
import json
import statistics
import sys
from pathlib import Path

import otel_trajectory as trajectory
from otel_trajectory.judging.agreement import balanced_accuracy

SIZES = {"tau-bench": 60, "korean": 48, "react": 40, "coding": 15, "multi-agent": 45}


def runs_of(folder, name):
    """Each run's `id`, `messages` and `passed`, and for some the `wrong_messages`."""
    if name == "tau-bench":
        runs = json.loads((folder / name / "gpt-4o-airline.json").read_bytes())
        return [
            {"id": f"tau-{r['task_id']}-{r['trial']}", "messages": r["traj"], "passed": r["reward"] == 1}
            for r in runs
        ]
    folder = folder / "agent-runs" / name
    answers = {a["id"]: a for a in map(json.loads, (folder / "answers.jsonl").read_bytes().splitlines())}
    with gzip.open(folder / "runs.jsonl.gz") as lines:
        return [run | answers[run["id"]] for run in map(json.loads, lines)]


def chosen(folder, name, tuning=False):
    """Up to half of them failures. The trials of one tau-bench task are all for tuning, or none is."""

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    def is_for_tuning(run):
        return int(digest(run["id"].rpartition("-")[0] if name == "tau-bench" else run["id"]), 16) % 2 == 0

    runs = [run for run in runs_of(folder, name) if is_for_tuning(run) == tuning]
    runs.sort(key=lambda run: digest(run["id"]))
    failures = [run for run in runs if not run["passed"]][
        : SIZES[name] // (1 if name == "multi-agent" else 2)
    ]
    return failures + [run for run in runs if run["passed"]][: SIZES[name] - len(failures)]


def blames_the_labelled_step(run, given):
    models = iter([step.id for step in run.walk() if step.kind == "model"])
    calls = {step.action.call_id: step.id for step in run.walk() if step.kind == "tool"}
    steps = [
        next(models, None) if message["role"] == "assistant" else calls.get(message.get("tool_call_id"))
        for message in given["messages"]
    ]
    judgement = run.judgements[-1]
    blamed = judgement.verdict == "fail" and judgement.evidence[0].step
    return bool(blamed) and blamed in [steps[position] for position in given["wrong_messages"]]


def report(name, rows):
    cells = []
    for column in range(3):
        rate = balanced_accuracy([(row[column], row[3]) for row in rows])
        cells.append(f"{rate.value:.2f} ({rate.low:.2f} to {rate.high:.2f})" if rate else "")
    caught, alarms = (sum(row[0] and row[3] == bad for row in rows) for bad in (True, False))
    failed = sum(row[3] for row in rows)
    print(f"| {name} | {caught} of {failed} | {alarms} of {len(rows) - failed} | {' | '.join(cells)} |")


def score(folder, store):
    print("| Runs | Failures caught | False alarms | Judge | Rules | Longer than the median |")
    visible = []
    for name in SIZES:
        pairs = [(store.get(given["id"]), given) for given in chosen(folder, name)]
        median = statistics.median_high(len(given["messages"]) for _, given in pairs)
        rows = [
            (
                run.judgements[-1].verdict == "fail",
                any(each.verdict == "fail" and not each.model for each in trajectory.check(run)),
                len(given["messages"]) > median,
                not given["passed"],
            )
            for run, given in pairs
        ]
        report(name, rows)
        visible += rows if name in ("tau-bench", "korean", "react") else []
    report("the first three", visible)
    print(f"Exact step: {sum(blames_the_labelled_step(*pair) for pair in pairs)} of {len(pairs)}")


if __name__ == "__main__":
    if sys.argv[1] == "score":
        with trajectory.open_store() as opened:
            score(Path(sys.argv[2]), opened)
    else:
        for each in SIZES:
            for picked in chosen(Path(sys.argv[2]), each, "--tuning" in sys.argv):
                print(json.dumps({"id": picked["id"], "messages": picked["messages"]}))
