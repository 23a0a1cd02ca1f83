"""Timing, and printing results as the tables of docs/performance.md."""

import statistics
import time
from pathlib import Path


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work, times=5):
    return statistics.median(seconds(work) for _ in range(times))


def folder_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def figure(value):
    """Three significant digits, and never an exponent."""
    if isinstance(value, str):
        return value
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def print_table(title, headings, rows):
    """A cell that is a tuple is printed as `a / b`."""
    print(f"\n{title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        cells = (" / ".join(map(figure, cell if isinstance(cell, tuple) else (cell,))) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
