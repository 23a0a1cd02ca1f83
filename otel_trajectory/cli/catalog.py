"""Every command, by job. `--help` and the reference are made from this, and a test runs the examples."""

from __future__ import annotations

from typing import NamedTuple

PROGRAM = "otel-trajectory"


class CommandEntry(NamedTuple):
    """A command `name` is the function `name_command` of `module`, in this package."""

    module: str
    summary: str
    example: str


JOBS = {
    "Bring runs in": {
        "demo": CommandEntry("demo", "Record example runs, with no key or network.", "demo"),
        "ingest": CommandEntry("ingest", "Take in traces, chat logs or agents' files.", "ingest spans.jsonl"),
        "pull": CommandEntry("pull", "Take in the traces that Jaeger has.", "pull http://localhost:16686"),
        "serve": CommandEntry("serve", "Receive OTLP, and serve the viewer and the API.", "serve"),
        "doctor": CommandEntry("doctor", "Say what the telemetry lacks, and the fix.", "doctor --since 1d"),
    },
    "See what happened": {
        "list": CommandEntry("runs", "List runs, newest first.", "list --failed --since 1d"),
        "show": CommandEntry("runs", "Tell the story of a run or a conversation.", "show crashed"),
        "diff": CommandEntry("diff", "Show where the paths of two runs part.", "diff refund guessed"),
        "sql": CommandEntry("sql", "Ask anything in SQL.", 'sql "SELECT count(*) FROM steps"'),
        "mcp": CommandEntry("sql", "Let a coding assistant read the runs.", "mcp"),
    },
    "Find how runs fail": {
        "stats": CommandEntry("runs", "Total outcomes, cost and time, by any group.", "stats --by failure"),
        "check": CommandEntry("checks", "Look for faults that a rule can prove.", "check guessed"),
        "judge": CommandEntry("judge", "Have a model judge runs.", "judge --model gpt-5 --dry-run"),
        "label": CommandEntry("label", "Say whether a result was right.", "label guessed outcome=fail"),
        "agreement": CommandEntry("judge", "Measure checks and judges against labels.", "agreement"),
        "rename-class": CommandEntry(
            "judge", "Rename or merge a class of failures.", 'rename-class "Old name" "New name"'
        ),
    },
    "Prove a fix": {
        "export": CommandEntry(
            "export", "Write runs out, as data or as an eval set.", "export looping --format evalset"
        ),
        "replay": CommandEntry(
            "replay", "Run an agent on recorded tool results.", "replay cases.jsonl --agent app:main"
        ),
        "compare": CommandEntry(
            "compare", "Tell whether one group of runs is worse.", "compare release=v1 release=v2"
        ),
    },
    "Keep and erase": {
        "retention": CommandEntry(
            "retention", "Choose how long runs are kept.", "retention set --keep-successes 14d"
        ),
        "prune": CommandEntry("retention", "Apply the retention policy now.", "prune --dry-run"),
        "hold": CommandEntry("retention", "Keep runs from being deleted.", "hold crashed --reason Dispute"),
        "forget": CommandEntry("forget", "Erase runs for good.", "forget --value ana@example.com"),
        "copy": CommandEntry("copy", "Copy a store into another.", "copy backup"),
    },
}
COMMANDS = {name: entry for entries in JOBS.values() for name, entry in entries.items()}
