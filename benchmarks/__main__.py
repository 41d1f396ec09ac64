"""python -m benchmarks [NAME...]: prints each ratio, and writes them to build/bench.json."""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

BENCHMARKS = ("bring_up", "training", "images", "edit_loop", "start_up", "sixteen", "planning")
RESULTS = Path("build/bench.json")


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        raise SystemExit(f"there is no {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
    RESULTS.parent.mkdir(exist_ok=True)
    rows = []
    for name in names or BENCHMARKS:
        for row in importlib.import_module(f"benchmarks.{name}").measure():
            verdict = "met" if row.met else "MISSED"
            print(f"{row.measure}: {row.value:.3g} ({row.detail}); target {row.target}, {verdict}")
            sys.stdout.flush()
            rows.append(asdict(row))
            RESULTS.write_text(json.dumps(rows, indent=2))


main(sys.argv[1:])
