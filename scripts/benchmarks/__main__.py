import sys

from benchmarks import store, task, triage
from boincwrap_tools import cache

GROUPS = {"store": store.measure, "task": task.measure, "triage": triage.measure}

all_met = True
for name in sys.argv[1:] or GROUPS:
    with cache.scratch() as folder:
        rows = list(GROUPS[name](folder))
    print(f"\n| {name.title()} | Baseline | boincwrap | Result | Target |\n{'| --- ' * 5}|")
    for row in rows:
        print(f"| {' | '.join(row[:5])}{'' if row.met else ': MISSED'} |")
        all_met &= row.met
sys.exit(not all_met)
