"""Where each specific that an agent stated came from.

`tracing` follows the run. `specifics` and `arguments` pick out what needs a source, and `knowledge` decides
each one's origin: `evidence` looks it up, and failing that `dates` or `arithmetic` tries to derive it.
`arithmetic` takes numbers from `figures`, ranks them in `operands` and combines them in `sums`.
"""
