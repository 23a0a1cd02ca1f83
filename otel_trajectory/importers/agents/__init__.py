"""Readers of the files that coding agents and evaluation harnesses keep, one module for each.

Each prompt is a run, under the agent's own id for it, and each session is a conversation. A slash command is
a run only if the model answers it. Words typed while the agent works are a user step, and the context that
the agent adds is part of the model's input. A sub-agent is a sub-run, or a run of its own without its
caller's file. A command is a tool step with its `exit_code`, and has failed only if the agent marked it so. A
refusal or a person's permission is an approval step, and a compaction is an event. A file that ends in
mid-turn gives a run that is still going, and is later abandoned.

A run repeats at most 8 earlier runs and 256 KiB of them as its history, so that a store grows no faster than
a session. Past that it has the gap `missing_history`, and `grounded` cannot fail it.
"""
