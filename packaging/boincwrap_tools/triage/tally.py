"""Counts readings into groups, in memory that does not grow with their number."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from boincwrap_tools.triage.reading import Reading
from boincwrap_tools.triage.results import Unreadable, plain

FORMAT = 1
_MOST_GROUPS = 2000  # further faults are counted by cause alone
_MOST_VALUES = 300  # hosts, platforms or versions remembered in one count
_MOST_NAMED = 100
_EXAMPLE_CHARACTERS = 1500
_FEWEST_TO_JUDGE = 4
_MOSTLY = 0.8
_DIMENSIONS = ("host", "platform", "app_version")


@dataclass
class _Spread:
    """How results divide among hosts, platforms and versions."""

    count: int = 0
    known: Counter[str] = field(default_factory=Counter)
    values: dict[str, Counter[str]] = field(
        default_factory=lambda: {d: Counter() for d in _DIMENSIONS}
    )

    def add(self, reading: Reading) -> None:
        self.count += 1
        for dimension, counts in self.values.items():
            if value := getattr(reading.result, dimension)[:60]:
                self.known[dimension] += 1
                counts[value] += 1
                if len(counts) > 2 * _MOST_VALUES:
                    self.values[dimension] = Counter(dict(counts.most_common(_MOST_VALUES)))


class Tally:
    def __init__(self) -> None:
        self._all = _Spread()
        self._outcomes: Counter[str] = Counter()
        self._groups: dict[tuple[str, str], tuple[dict[str, Any], _Spread]] = {}
        self._saved: Counter[str] = Counter()
        self._saved_tasks = 0
        self._unreadable: list[Unreadable] = []

    def add(self, reading: Reading | Unreadable) -> None:
        if isinstance(reading, Unreadable):
            self._outcomes["unreadable"] += 1
            self._unreadable += [reading] * (len(self._unreadable) < _MOST_NAMED)
            return
        self._outcomes[reading.outcome] += 1
        self._all.add(reading)
        if reading.outcome == "success" and reading.was_retried:
            self._saved_tasks += 1
            if len(self._saved) < _MOST_VALUES:
                self._saved.update(plain(cause[:60]) for cause in reading.retries)
        if reading.outcome == "failure":
            self._group(reading).add(reading)

    def _group(self, reading: Reading) -> _Spread:
        key = reading.cause[:60], reading.fingerprint[:60]
        if key not in self._groups and len(self._groups) >= _MOST_GROUPS:
            key = key[0] if len(self._groups) < 2 * _MOST_GROUPS else "unknown", "others"
        if key not in self._groups:
            texts = {"cause": key[0], "fingerprint": key[1], "blame": reading.blame[:60]}
            texts |= {"detail": reading.detail[:700], "advice": reading.advice[:400]}
            example = {
                "name": reading.result.name[:300],
                "stderr": reading.result.stderr[-_EXAMPLE_CHARACTERS:],
            }
            described = {k: plain(v) for k, v in texts.items()} | {
                "example": {k: plain(v) for k, v in example.items()}
            }
            self._groups[key] = described, _Spread()
        return self._groups[key][1]

    def report(self) -> dict[str, Any]:
        outcomes = {
            name: self._outcomes[name]
            for name in ("success", "failure", "aborted", "unfinished", "unreadable")
        }
        groups = [
            {
                **described,
                "count": spread.count,
                "share": round(spread.count / outcomes["failure"], 4),
                **self._pattern(spread),
            }
            for described, spread in self._groups.values()
        ]
        return {
            "format": FORMAT,
            "results": self._outcomes.total(),
            "outcomes": outcomes,
            "recovered": {"tasks": self._saved_tasks, "causes": dict(self._saved.most_common())},
            "groups": sorted(
                groups, key=lambda group: (-group["count"], group["cause"], group["fingerprint"])
            ),
            "unreadable": [
                {"name": plain(each.name[:300]), "reason": plain(each.reason[:300])}
                for each in self._unreadable
            ],
        }

    def _pattern(self, group: _Spread) -> dict[str, Any]:
        """What the fault follows: something that holds most of it, but not most of all results."""
        for dimension, label in zip(_DIMENSIONS, ("hosts", "platform", "app version"), strict=True):
            if suspects := self._suspects(group, dimension):
                return {"follows": label, "where": [plain(each) for each in suspects]}
        judged = any(
            group.known[d] >= _FEWEST_TO_JUDGE and len(self._all.values[d]) > 1 for d in _DIMENSIONS
        )
        return {"follows": "everyone" if judged else "unknown", "where": []}

    def _suspects(self, group: _Spread, dimension: str) -> list[str]:
        known, everyone = group.known[dimension], self._all.values[dimension]
        if known < _FEWEST_TO_JUDGE:
            return []
        few = min(max(3, len(everyone) // 20), 10) if dimension == "host" else 1
        ranked = group.values[dimension].most_common(few)
        for size in range(1, len(ranked) + 1):
            names = [name for name, _ in ranked[:size]]
            held = sum(count for _, count in ranked[:size])
            if held >= _MOSTLY * known and held >= 2 * size:
                usual = sum(everyone[name] for name in names) / self._all.known[dimension]
                stands_out = usual < 0.9 * held / known and usual**held < 0.1
                is_minority = dimension != "host" or 2 * size < len(everyone)
                return names if stands_out and is_minority else []
        return []
