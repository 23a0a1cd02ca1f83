"""The command `label`."""

from __future__ import annotations

from typing import Any

import click

from otel_trajectory.cli.options import json_option, opened, print_json_lines, print_notice, with_settings
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.labels import label_value
from otel_trajectory.model.query import parse_pairs
from otel_trajectory.rendering.text import one_line
from otel_trajectory.settings import Settings


@click.command("label")
@click.argument("run")
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--good/--bad", default=None, help="Whether it is praise or a complaint, if that is not plain.")
@click.option("--by", metavar="NAME", help="Its author.")
@click.option("--comment", metavar="TEXT", help="What was right or wrong.")
@click.option("--step", metavar="STEP", help="The number or id of the step that it is about.")
@json_option
@with_settings
def label_command(settings: Settings, run: str, pairs: tuple[str, ...], as_json: bool, **said: Any) -> None:
    """Say whether a run's result was right, as in `label RUN outcome=fail`, and print its labels.

    An author's later value replaces their earlier one, and `NAME=` takes it back.
    """
    changes = {name: label_value(text) for name, text in parse_pairs(pairs).items()}
    if not changes and (given := [name for name, value in said.items() if value is not None]):
        raise click.UsageError(f"There is no NAME=VALUE for --{given[0]} to go with.")
    store = opened(settings)
    run_id = store.resolve(run)
    if changes:
        store.label(run_id, changes, **said)
    labelled = store.get(run_id)
    for label in labelled.current_labels():
        if changes.get(label.name, "") is None:
            author = f"--by {label.by}" if label.by else "no --by"
            print_notice(f"{label.name} stays, as another author's. Take it back with {author}.")
    if as_json:
        print_json_lines([{"run_id": run_id, "labels": labelled.labels}])
        return
    numbers = {step.id: number for number, step in labelled.numbered()}
    for label in labelled.current_labels():
        step = numbers.get(label.step or "")
        details = [
            label.by and f"by {label.by}",
            step and f"at step {step}",
            label.comment and f"“{label.comment}”",
        ]
        click.echo(one_line(" ".join(filter(None, [f"{label.name}={to_text(label.value)}", *details]))))
