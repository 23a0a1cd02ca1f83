"""Finds the source of each specific value that an agent told the user or passed to an irreversible tool.

A *mention* is such a value as written: an identifier, amount, number, date or URL. A *source* is a text that
the agent was given. A *claim* is a mention at its place in a run, with the support found for it.

`claims` walks the run. `mentions` and `arguments` extract the mentions, and `support` looks each up in a
`source_index`. If that fails, `dates` or `arithmetic` tries to derive it, the latter from the numbers that
`operands` reads.
"""
