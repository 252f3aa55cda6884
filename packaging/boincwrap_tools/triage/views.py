"""The report for people: a terminal table, and one self-contained page."""

from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from boincwrap.diagnose.summary import counted

Report = Mapping[str, Any]

_SHOWN_GROUPS = 40
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: .2rem; } h2 { margin: 1.6rem 0 .5rem; font-size: 1.1rem; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(24rem, 1fr)); gap: 0 3rem; }
.chart { display: grid; grid-template-columns: 10rem 1fr auto; gap: .3rem .6rem;
  align-items: center; }
.chart span { overflow-wrap: anywhere; } .chart span:nth-child(3n) { text-align: right; }
.bar { height: .9rem; min-width: 2px; border-radius: 2px; background: #4477aa; }
article { border-top: 1px solid #8884; padding: .7rem 0; overflow-wrap: anywhere; }
h3 { margin: 0; font-size: 1rem; } article p { margin: .2rem 0; }
small, summary { opacity: .7; font-weight: normal; }
pre { white-space: pre-wrap; background: #8881; padding: .6rem; font-size: .8rem; }
"""


def _headline(report: Report) -> str:
    outcomes = ", ".join(f"{count} {name}" for name, count in report["outcomes"].items() if count)
    saved = counted(report["recovered"]["tasks"], "task")
    return f"{counted(report['results'], 'result')}: {outcomes or 'none'}. Recovery saved {saved}."


def _follows(group: Report) -> str:
    return f"{group['follows']} {', '.join(group['where'])}".strip()


def print_table(report: Report) -> None:
    print(_headline(report))
    table = Table("count", "share", "cause", "follows", "", box=None, leading=0)
    table.columns[2].no_wrap = True
    table.columns[3].overflow = table.columns[4].overflow = "fold"
    for group in report["groups"][:_SHOWN_GROUPS]:
        lines = (
            group["detail"],
            f"example: {group['example']['name']}",
            f"advice: {group['advice']}" * bool(group["advice"]),
        )
        cells = (
            str(group["count"]),
            f"{group['share']:.0%}",
            f"{group['cause']}\n{group['fingerprint']}",
            _follows(group),
        )
        table.add_row(*map(Text, (*cells, "\n".join(filter(None, lines)) + "\n")))
    if report["groups"]:
        Console().print(table)
    if len(report["groups"]) > _SHOWN_GROUPS:
        print(
            f"... and {len(report['groups']) - _SHOWN_GROUPS} smaller groups; see --json or --html."
        )
    for each in report["unreadable"]:
        print(f"unreadable: {each['name']}: {each['reason']}")


def page(report: Report) -> str:
    charts = {"Outcomes": report["outcomes"]}
    for title, key in (("Failures by cause", "cause"), ("Failures by blame", "blame")):
        counts: Counter[str] = Counter()
        for group in report["groups"]:
            counts[group[key]] += group["count"]
        charts[title] = dict(counts.most_common(20))
    charts["Tasks saved by recovery"] = report["recovered"]["causes"]
    unreadable = "".join(
        f"<li>{escape(u['name'])}: {escape(u['reason'])}</li>" for u in report["unreadable"]
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>boincwrap triage</title>
<style>{_STYLE}</style>
<h1>Triage</h1>
<p>{escape(_headline(report))}</p>
<div class="charts">{"".join(_chart(title, counts) for title, counts in charts.items())}</div>
{"<h2>Faults</h2>" * bool(report["groups"])}{"".join(map(_article, report["groups"]))}
{f"<h2>Unreadable</h2><ul>{unreadable}</ul>" * bool(unreadable)}
</html>
"""


def _chart(title: str, counts: Mapping[str, int]) -> str:
    rows = "".join(
        f'<span>{escape(name)}</span><span><div class="bar" '
        f'style="width:{count / max(counts.values()):.1%}"></div></span><span>{count}</span>'
        for name, count in counts.items()
        if count
    )
    return f'<section><h2>{title}</h2><div class="chart">{rows}</div></section>' if rows else ""


def _article(group: Report) -> str:
    text = {key: escape(value) for key, value in group.items() if isinstance(value, str)}
    return f"""<article>
<h3>{text["cause"]}: {group["count"]} ({group["share"]:.0%} of failures)
<small>{text["fingerprint"]} · blame: {text["blame"]} ·
follows: {escape(_follows(group))}</small></h3>
<p>{text["detail"]}</p>
{f"<p><b>Advice:</b> {text['advice']}</p>" * bool(text["advice"])}
<details><summary>Example: {escape(group["example"]["name"])}</summary>
<pre>{escape(group["example"]["stderr"])}</pre></details>
</article>
"""
