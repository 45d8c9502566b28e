"""Writes the tables and the chart of docs/performance.md from the recorded results.

python -m benchmarks.page    # needs matplotlib
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import deformable, model_cases, predict
from benchmarks.cases import HEADLINE
from benchmarks.frames import FRAMES
from benchmarks.run import AWAY

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
_TEXT_COLUMNS = ("Case", "Peers", "Plan", "Weights", "compare")
Results = dict[str, dict[str, Any]]


def recorded(name: str) -> Results:
    return dict(json.loads((HERE / f"{name}.json").read_text()))


def _time(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.1f} s"
    return f"{microseconds:,.{int(microseconds < 1000)}f}"


def _ratio(result: dict[str, Any]) -> str:
    """One decimal would hide which side of a close race is ahead."""
    ratio = result["peer_us"] / result["ours_us"]
    return f"{ratio:.{2 if ratio < 2 else 1}f}x"


def _against_peers(result: dict[str, Any]) -> list[str]:
    peers = sorted(result["peers"].items(), key=lambda peer: peer[1])
    ratio = _ratio(result) if peers else ""
    return [_time(result["ours_us"]), ", ".join(f"{n} {_time(us)}" for n, us in peers), ratio]


def _mebibytes(result: dict[str, Any]) -> str:
    size = result.get("device_memory_bytes")
    return "" if size is None else f"{size / 2**20:.1f}"


def _kernel_cells(result: dict[str, Any]) -> list[str]:
    share = result.get("floor_us", 0) / result["ours_us"]
    others = (_time(result.get(key)) for key in ("ours_cold_us", "stock_cold_us", "trimmed_us"))
    floor = f"{share:.0%}" if share >= 0.01 else "<1%" if share else ""
    return [floor, _mebibytes(result), *others]


def _model_cells(result: dict[str, Any]) -> list[str]:
    kinds = result.get("profiled_us", {})
    total = sum(kinds.values())
    shares = (f"{kinds.get(k, 0) / total:.0%}" if total else "" for k in ("plugin", "reformat"))
    streams, weights = _time(result.get("stock_streams_us")), result.get("model") or "random"
    return [streams, _plan(result), *shares, _mebibytes(result), weights, result["compare"]]


def _predict_cells(result: dict[str, Any]) -> list[str]:
    rates = (f"{1e6 / us:,.0f}" if us else "" for us in (result["ours_us"], result["peer_us"]))
    return [*rates, f"{result['frames']:,}", f"{result['command_s']:.1f} s"]


def _plan(result: dict[str, Any]) -> str:
    chained = result.get("chained_convolutions")
    return str(result["plan"]) + (f", {chained} of {result['convolutions']}" if chained else "")


def _winners(results: Results) -> str:
    """Of the sweep, whose peer is TensorRT's plan."""
    timed = {name: results[name] for name in model_cases.SWEEP if name in results}
    lost = [name for name, result in timed.items() if result["peer_us"] < result["ours_us"]]
    if not lost:
        return "The chain wins in each case that is timed.\n" if timed else ""
    return f"TensorRT's plan wins in {_quoted(lost)}.\n"


def _setup(result: dict[str, Any]) -> str:
    if "optimization_level" not in result:  # kernels record none
        built = ""
    elif (level := result["optimization_level"]) is None:
        built = " at the default optimization level"
    else:
        built = f" at optimization level {level}"
    return f"{result['gpu'].partition(' (')[0]}, TensorRT {result['tensorrt']}{built}"


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(
    results: Results,
    names: Collection[str],
    more_titles: Sequence[str],
    more_cells: Callable[[dict[str, Any]], list[str]],
) -> str:
    """Under it stands where each case was measured, or that it was not."""
    shown = {name: results[name] for name in names if name in results}
    titles = ["Case", "Ours", "Peers", "Ratio", *more_titles]
    rule = ["---" if title in _TEXT_COLUMNS else "--:" for title in titles]
    rows = ([f"`{name}`", *_against_peers(r), *more_cells(r)] for name, r in shown.items())
    setups: dict[str, list[str]] = {}
    for name, result in shown.items():
        setups.setdefault(_setup(result), []).append(name)
    by_use = sorted(setups, key=lambda setup: -len(setups[setup]))
    notes = [f"{setup}." for setup in by_use[:1]]
    notes += [f"For {_quoted(setups[setup])}: {setup}." for setup in by_use[1:]]
    if missing := [name for name in names if name not in results]:
        notes.append(f"No time is recorded for {_quoted(missing)}.")
    lines = [f"| {' | '.join(cells)} |" for cells in (titles, rule, *rows)]
    return "\n".join([*lines, "", *notes, ""])


def with_tables(page: str) -> str:
    """The page with each table that follows a comment such as <!-- models --> written anew."""
    groups = {"kernels": HEADLINE, "frames": FRAMES, "deformable": deformable.CASES, "sweep": AWAY}
    titles = "Floor", "MiB", "Cold", "Stock cold", "Trimmed"
    kernels = recorded("results")
    tables = {key: _table(kernels, names, titles, _kernel_cells) for key, names in groups.items()}
    models = recorded("models")
    more = "Streams", "Plan", "Plugins", "Reformats", "MiB", "Weights", "compare"
    headline = [name for name, case in model_cases.NAMES.items() if case in model_cases.HEADLINE]
    tables["models"] = _table(models, headline, more, _model_cells)
    tables["undecoded"] = _table(
        models, model_cases.UNDECODED, more[1:], lambda r: _model_cells(r)[1:]
    )
    rates = "Frames/s", "The peer's", "Frames", "As a command"
    tables["predict"] = _table(recorded("predict"), predict.CASES, rates, _predict_cells)
    tables["plans"] = _table(
        models, model_cases.SWEEP, ("Plan", "compare"), lambda r: [_plan(r), r["compare"]]
    ) + _winners(models)
    block = r"(<!-- (\w+) -->\n\n)(\|.*\n)*\n(.+\n)*"
    return re.sub(block, lambda found: found[1] + tables[found[2]], page)


def draw_chart(target: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    kernels = {name: r for name, r in recorded("results").items() if name not in AWAY}
    models = {name: r for name, r in recorded("models").items() if name not in model_cases.SWEEP}
    results = {name: r for name, r in (models | recorded("predict") | kernels).items() if r["peer"]}
    ratios = [r["peer_us"] / r["ours_us"] for r in results.values()]
    labels = [f"{_ratio(r)} {r['peer']}" for r in results.values()]
    colours = ["#3b6ea5" if name in kernels else "#c2662d" for name in results]

    figure = Figure(figsize=(8, 0.27 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(results), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, (ratio, label) in enumerate(zip(ratios, labels, strict=True)):
        axes.text(1.05 * max(ratio, 1), row, label, va="center", fontsize=9)
    axes.set(
        xscale="log", xlim=(0.9 * min(1, *ratios), 5 * max(ratios)), ylim=(len(results) - 0.4, -0.6)
    )
    axes.set_xticks((1, 2, 5, 10, 20, 50, 100), ("1", "2", "5", "10", "20", "50", "100"))
    axes.set_xlabel("Times as fast as the fastest peer (whole models in orange)")
    setups = dict.fromkeys(map(_setup, results.values()))
    axes.set_title("\n".join(setups), fontsize=9, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    # The same results give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
    draw_chart(PAGE.with_suffix(".svg"))
