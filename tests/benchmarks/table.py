"""Print the figures of `compare.py --json FILE` as the Markdown tables of docs/performance.md: `table.py FILE...`."""

import itertools
import json
import sys
from pathlib import Path

TITLES = {
    "mcp": "Python SDK",
    "fastmcp": "FastMCP",
    "typescript": "TypeScript SDK, Node",
    "bun": "TypeScript SDK, Bun",
    "chuk": "chuk-mcp-server",
    "zeromcp": "zeromcp",
    "tmcp": "tmcp",
    "lite": "mcp-lite",
}


def read_results(paths):
    """The rows of these files by case. A later file's row replaces an earlier one's."""
    return {case: row for path in paths for case, row in json.loads(Path(path).read_text(encoding="utf-8")).items()}


def ratio_cell(peer):
    """The ratio, in bold if it is short of the target, which follows in brackets."""
    if peer is None:
        return ""
    ratio = f"{peer['ratio']:.{2 if peer['ratio'] < 10 else 1}f}x"
    return (f"**{ratio}**" if peer["ratio"] < peer["target"] else ratio) + f" ({peer['target']})" * bool(peer["target"])


def table(rows):
    peers = [peer for peer in TITLES if any(peer in row for row in rows.values())]
    yield ["Case", "Per second", "p50 ms", "p99 ms", *(TITLES[peer] for peer in peers)]
    yield ["---", *["---:"] * (3 + len(peers))]
    for case, row in rows.items():
        rate, *latencies = (row["subject"][key] for key in ("rate", "p50", "p99"))
        times = ["" if ms is None else f"{ms:.{2 if ms < 10 else 0}f}" for ms in latencies]
        yield [f"`{case}`", f"{rate:,.{0 if rate > 100 else 1}f}", *times, *(ratio_cell(row.get(p)) for p in peers)]


def family(result):
    return next((prefix for prefix in ("small.", "shop.", "bulk.") if result[0].startswith(prefix)), "")


if __name__ == "__main__":
    for _, rows in itertools.groupby(sorted(read_results(sys.argv[1:]).items(), key=family), family):
        print(*(f"| {' | '.join(cells)} |" for cells in table(dict(rows))), sep="\n", end="\n\n")
