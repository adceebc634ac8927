"""Benchmark results as Markdown tables."""

import os
import platform
from statistics import median


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def short(value):
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def spread(values):
    """The median, then the least and the greatest."""
    return f"{short(median(values))} ({short(min(values))}–{short(max(values))})"


def print_machine():
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
