"""Run the benchmarks and print their tables."""

import argparse
import importlib
import os
import platform
import sqlite3
from importlib.metadata import version

USUAL = ("receiver", "cores", "in_process", "stages", "dialects", "many_runs", "sql", "features", "growth")
ON_REQUEST = ("viewer", "replay", "interfaces", "comparing", "clickhouse", "soak")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(USUAL + ON_REQUEST)}")
parser.add_argument(
    "--peers", action="store_true", help="install the peers under build/ and measure them too"
)
options = parser.parse_args()
if unknown := set(options.names) - {*USUAL, *ON_REQUEST}:
    parser.error(f"no such benchmark: {', '.join(unknown)}")

print(
    f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
    f"SQLite {sqlite3.sqlite_version}, OpenTelemetry SDK {version('opentelemetry-sdk')}"
)
for name in options.names or USUAL:
    importlib.import_module(f"benchmarks.{name}").main(options.peers)
