"""Rewrites the tables of docs/performance.md, and the README's chart, from pytest-benchmark's JSON."""

import argparse
import re
from pathlib import Path

from benchmarks import tables
from benchmarks.chart import draw_chart
from benchmarks.results import Results

DOCS = Path(__file__).parents[1] / "docs"
_TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def write_report(results, docs):
    page = docs / "performance.md"
    text = _TABLE.sub(lambda at: f"{at[1]}{getattr(tables, at[2])(results)}\n{at[3]}", page.read_text(encoding="utf-8"))
    draw_chart(results, docs / "headline.svg")
    page.write_text(text, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="a whole run, and any later ones that replace parts of it")
    write_report(Results(parser.parse_args().json), DOCS)


if __name__ == "__main__":
    main()
