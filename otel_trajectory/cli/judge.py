"""The commands `judge`, `agreement` and `rename-class`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from otel_trajectory.cli.checks import print_verdicts
from otel_trajectory.cli.options import (
    chosen_runs,
    json_option,
    opened,
    print_json_lines,
    print_notice,
    rename_filter,
    run_count,
    with_filters,
    with_settings,
)
from otel_trajectory.judging import batch
from otel_trajectory.judging.agreement import ANY_RULE, Agreement, agreement_in
from otel_trajectory.judging.judges import load_judges
from otel_trajectory.judging.runner import CONCURRENCY, Estimate, Panel, with_examples
from otel_trajectory.judging.spending import SpendingCap
from otel_trajectory.model.labels import OUTCOME
from otel_trajectory.model.query import JUDGES, RunFilter, Verdict
from otel_trajectory.progress import tracked
from otel_trajectory.rendering.text import one_line, table
from otel_trajectory.rendering.wording import plural
from otel_trajectory.settings import Settings
from otel_trajectory.store.failure_classes import rename_failure_class

T = TypeVar("T")

_DISAGREEMENTS_SHOWN = 10
_CAPPED = " Some runs were left out, to stay under --max-cost."


@click.command("judge")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--judge",
    "names",
    multiple=True,
    metavar="NAME|FILE",
    help=f"{', '.join(JUDGES)}, or a Markdown file with your own question. May be repeated.  "
    "[default: task_done]",
)
@click.option("--model", "judge_model", metavar="NAME", help="The model that judges.")
@click.option("--base-url", metavar="URL", help="An address that speaks OpenAI's Chat Completions API.")
@click.option("--max-cost", type=click.FloatRange(0, 1e9), metavar="USD", help="Never spend more than this.")
@click.option("--dry-run", is_flag=True, help="Estimate the cost, and send nothing.")
@click.option(
    "--example", multiple=True, metavar="RUN", help="Show the judge this reviewed run. May be repeated."
)
@click.option("--retry-unknown", is_flag=True, help="Ask again where the stored verdict is unknown.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=CONCURRENCY,
    show_default=True,
    help="How many calls are made at once.",
)
@click.option(
    "--write-batch", type=click.Path(dir_okay=False, path_type=Path), help="Write the requests to a file."
)
@click.option("--read-batch", type=click.File("rb"), help="Store the replies in a batch's output file.")
@json_option
@rename_filter("model", "--called-model")
@with_filters
@with_settings
def judge_command(settings: Settings, runs: RunFilter, run_ids: tuple[str, ...], **options: Any) -> None:
    """Have a model judge runs, and store its verdicts. Exits 1 if a run fails.

    Each RUN is an id or the start of one. With none, every run that matches the filters is judged. A verdict
    that is already stored is not paid for again, so the same command resumes after an interruption.
    """
    store, as_json = opened(settings), options["as_json"]
    if options["read_batch"]:
        if options["write_batch"] or options["dry_run"]:
            raise click.UsageError("--read-batch goes with neither --write-batch nor --dry-run.")
        replies = tracked(batch.read_batch(options["read_batch"], store, settings), "Storing verdicts")
        sys.exit(_report(replies, as_json, in_full=False))
    given = {"judge_model": options["judge_model"], "judge_base_url": options["base_url"]}
    settings = msgspec.structs.replace(settings, **{name: value for name, value in given.items() if value})
    examples = [store.get(store.resolve(run_id)) for run_id in options["example"]]
    judges = with_examples(load_judges(options["names"] or settings.judges), examples, settings)
    panel = Panel(judges, settings, store, retry_unknown=options["retry_unknown"])
    cap = SpendingCap(options["max_cost"], panel.model, settings)
    chosen = chosen_runs(store, run_ids, runs)

    def with_progress(items: Iterable[T], doing: str) -> Iterable[T]:
        return tracked(items, doing, lambda: len(run_ids) or run_count(store, runs))

    if options["dry_run"]:
        estimate = panel.estimate(with_progress(chosen, "Estimating"))
        _print_estimate(estimate, batch.PRICE_SHARE if options["write_batch"] else 1, as_json)
    elif path := options["write_batch"]:
        with path.open("wb") as file:
            count = batch.write_batch(panel, with_progress(chosen, "Writing"), file, cap)
        print_notice(f"Wrote {plural(count, 'request')} to {path}.{_CAPPED * panel.is_capped}")
    else:
        asked = with_progress(panel.ask(chosen, cap, options["concurrency"]), "Judging")
        status = _report(asked, as_json, in_full=bool(run_ids))
        at_most = "at most " * (not panel.is_priced)
        click.echo(f"It cost {at_most}${cap.spent:,.4f}.{_CAPPED * panel.is_capped}", err=True)
        sys.exit(status)


def _report(runs: Iterable[list[Verdict]], as_json: bool, *, in_full: bool) -> int:
    """Print verdicts and their totals, and return the exit status."""
    counts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for verdicts in filter(None, runs):
        counts.update(["runs", *(verdict.verdict for verdict in verdicts)])
        reasons.update(verdict.reason for verdict in verdicts if verdict.verdict == "unknown")
        if as_json:
            print_json_lines(verdicts)
        else:
            print_verdicts(verdicts[0].run_id, verdicts, in_full=in_full)
    tally = ", ".join(f"{counts[word]:,} {word}" for word in ("fail", "unknown", "pass") if counts[word])
    click.echo(
        f"Judged {plural(counts['runs'], 'run')}: {tally}." if tally else "No runs to judge.", err=True
    )
    for reason, count in reasons.most_common(0 if in_full else 3):
        print_notice(f"{count:,} unknown: {reason[:300]}")
    return int(counts["fail"] > 0)


def _print_estimate(estimate: Estimate, share: float, as_json: bool) -> None:
    estimate.cost_usd = round(estimate.cost_usd * share, 6)
    if as_json:
        print_json_lines([estimate])
        return
    click.echo(
        f"{plural(estimate.runs, 'run')} to judge, in {plural(estimate.requests, 'request')} of about "
        f"{estimate.input_tokens:,} tokens in all: about ${estimate.cost_usd:,.4f}."
    )
    if not estimate.is_priced:
        click.echo(
            "The model has no known price, so a cautious rate is assumed. Give it in the `prices` setting."
        )


@click.command("agreement")
@click.option("--label", "name", default=OUTCOME, show_default=True, help="The label that says what is true.")
@json_option
@rename_filter("label", "--with-label")
@with_filters
@with_settings
def agreement_command(settings: Settings, runs: RunFilter, name: str, as_json: bool) -> None:
    """Measure each check and judge against people's labels, and list where they disagree."""
    store = opened(settings)
    rows = agreement_in(store, name, runs)
    if as_json:
        print_json_lines(rows)
    elif not rows:
        print_notice(f"No run has a good or bad label {name!r}. Add one: label RUN {name}=fail")
    else:
        _print_agreement(rows)


def _print_agreement(rows: list[Agreement]) -> None:
    def rate(row: Agreement, name: str) -> str:
        if name not in row.intervals:
            return "–"
        low, high = row.intervals[name]
        return f"{getattr(row, name):.2f} ({low:.2f}–{high:.2f})"

    measures = ("precision", "recall", "balanced_accuracy")
    cells = [
        [f"{row.check} ({row.model})" if row.model else row.check, row.runs, row.bad_runs, row.unknown]
        + [rate(row, name) for name in measures]
        for row in rows
    ]
    headings = ["CHECK", "RUNS", "BAD", "UNKNOWN", "PRECISION", "RECALL", "BALANCED ACCURACY"]
    click.echo(table(headings, [[str(cell) for cell in row] for row in cells], right=headings[1:4]))
    click.echo("\nIn brackets are 95% intervals. --json lists every disagreement.")
    for row in (row for row in rows if row.model or row.check == ANY_RULE):
        for what, run_ids in (("failed, though labelled good", row.false_alarms), ("missed", row.missed)):
            if run_ids:
                more = " …" * (len(run_ids) > _DISAGREEMENTS_SHOWN)
                click.echo(one_line(f"{row.check} {what}: {' '.join(run_ids[:_DISAGREEMENTS_SHOWN])}{more}"))


@click.command("rename-class")
@click.argument("old")
@click.argument("new")
@with_settings
def rename_class_command(settings: Settings, old: str, new: str) -> None:
    """Rename a class of `stats --by failure`, or merge it into the class named NEW."""
    count = rename_failure_class(opened(settings), old, new)
    print_notice(f"Moved {plural(count, 'run')} to {new!r}.")
