"""Writes the tables and the chart of docs/performance.md from the recorded results.

python -m benchmarks.page    # needs matplotlib
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.cases import SWEEP

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
Results = dict[str, dict[str, Any]]


def recorded(name: str) -> Results:
    return json.loads((HERE / f"{name}.json").read_text())


def _time(microseconds: float | None) -> str:
    return "" if microseconds is None else f"{microseconds:,.{int(microseconds < 1000)}f}"


def _against_peers(result: dict[str, Any]) -> list[str]:
    peers = sorted(result["peers"].items(), key=lambda peer: peer[1])
    ratio = f"{result['peer_us'] / result['ours_us']:.1f}x" if peers else ""
    return [_time(result["ours_us"]), ", ".join(f"{n} {_time(us)}" for n, us in peers), ratio]


def _mebibytes(result: dict[str, Any]) -> str:
    return f"{result['device_memory_bytes'] / 2**20:.1f}"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---" if title in ("Case", "Model", "Peers", "compare") else "--:" for title in titles]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (titles, rule, *rows))


def _kernel_table(results: Results) -> str:
    def row(name: str, result: dict[str, Any]) -> list[str]:
        share = result.get("floor_us", 0) / result["ours_us"]
        others = (_time(result.get(key)) for key in ("ours_cold_us", "stock_cold_us", "trimmed_us"))
        floor = f"{share:.0%}" if share >= 0.01 else "<1%" if share else ""
        return [f"`{name}`", *_against_peers(result), floor, _mebibytes(result), *others]

    titles = "Case", "Ours", "Peers", "Ratio", "Floor", "MiB", "Cold", "Stock cold", "Trimmed"
    return _table(titles, (row(name, result) for name, result in results.items()))


def _model_table(results: Results) -> str:
    def row(name: str, result: dict[str, Any]) -> list[str]:
        kinds = result["profiled_us"]
        shares = (f"{kinds.get(k, 0) / sum(kinds.values()):.0%}" for k in ("plugin", "reformat"))
        pools = _time(result.get("native_pools_us"))
        times = _against_peers(result)
        return [f"`{name}`", *times, *shares, _mebibytes(result), pools, result["compare"]]

    titles = "Model", "Ours", "Peers", "Ratio", "Plugins", "Reformats", "MiB", "Native pools"
    return _table([*titles, "compare"], (row(name, result) for name, result in results.items()))


def with_tables(page: str) -> str:
    """The page with each table that follows a comment such as <!-- models --> written anew."""
    kernels = recorded("results")
    tables = {
        "models": _model_table(recorded("models")),
        "kernels": _kernel_table({n: r for n, r in kernels.items() if n not in SWEEP}),
        "sweep": _kernel_table({n: r for n, r in kernels.items() if n in SWEEP}),
        "frames": _kernel_table(recorded("frames")),
        "deformable": _kernel_table(recorded("deformable")),
    }
    return re.sub(r"(<!-- (\w+) -->\n\n)(\|.*\n)*", lambda found: found[1] + tables[found[2]], page)


def draw_chart(target: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    kernels = {name: r for name, r in recorded("results").items() if name not in SWEEP}
    results = {name: r for name, r in (recorded("models") | kernels).items() if r["peer"]}
    ratios = [r["peer_us"] / r["ours_us"] for r in results.values()]
    labels = [f"{x:.1f}x {r['peer']}" for x, r in zip(ratios, results.values(), strict=True)]
    colours = ["#3b6ea5" if name in kernels else "#c2662d" for name in results]

    figure = Figure(figsize=(8, 0.27 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(results), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set(xscale="log", xlim=(0.9, 5 * max(ratios)), ylim=(len(results) - 0.4, -0.6))
    axes.set_xticks((1, 2, 5, 10, 20, 50, 100), ("1", "2", "5", "10", "20", "50", "100"))
    axes.set_xlabel("Times as fast as the fastest peer (whole models in orange)")
    setup = json.loads((HERE / "results.setup.json").read_text())
    axes.set_title(f"{setup['gpu']}, TensorRT {setup['tensorrt']}", fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    # The same results give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
    draw_chart(PAGE.with_suffix(".svg"))
