"""Reads the files and query APIs that hold runs. A file's form is told from its content, never its name.

Telemetry may be OTLP JSON, as lines too, or OTLP protobuf, as saved requests or as the Collector's `file`
exporter frames it. It may be Jaeger's JSON, from its UI, `/api/traces` or `/api/v3/traces`, or Tempo's, from
Grafana's export, `/api/traces/ID` or `/api/v2/traces/ID`. A trace that Tempo marks `PARTIAL` gets the gap
`incomplete_trace`. Metrics are counted and skipped. Our own exports are read back too.

Any file may be in gzip or zstd, also record by record. JSON may be UTF-8 or UTF-16, with a BOM, CRLF, blank
lines or pretty-printing, and as lines, one array, or documents end to end. Ids may be hex in either case,
with leading zeros trimmed, or base64. A folder is searched to any depth, without its hidden files and the
store.

A span with a bad id or time, or a broken line, costs only itself and is named. Damage inside an array, a
binary file or the compression costs what follows it. `ingest` exits 2 only if a named file, or a whole
folder, has nothing readable.

A file is read a piece at a time: a line, an array's item, a binary record, or a whole conversation. A piece
is skipped if it has over 128 MiB, 250,000 spans or steps, 4,000,000 values, or about 1,000 levels of JSON or
100 of protobuf. A conversation needs about 15 times its size in memory. A protobuf request over 4 MiB, or a
JSON document of telemetry over 16 MiB, is cut into pieces along its lists. Such a document may not hold
`NaN`, and members that follow its spans, such as Jaeger's `processes`, apply only to its last piece.
"""
