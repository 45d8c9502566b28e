"""Results for people. Names from users' models and paths are printed as text, never as markup."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from trtsurgeon import (
        BenchResult,
        BuildResult,
        CompareResult,
        DoctorResult,
        ReplaceResult,
        RestoreResult,
    )
    from trtsurgeon.engine.timing import Timing
    from trtsurgeon.rules.base import Kept, Replaced

console = Console(soft_wrap=True, highlight=False)
errors = Console(stderr=True, soft_wrap=True, highlight=False)

_STYLES = {
    **dict.fromkeys(["match", "pass"], "green"),
    **dict.fromkeys(["rounding", "empty", "inconclusive"], "yellow"),
    **dict.fromkeys(["differs", "missing", "differ"], "red"),
}
_VERDICTS = {
    "pass": "PASS: the outputs agree.",
    "differ": "FAIL: the outputs differ.",
    "inconclusive": "INCONCLUSIVE: nothing was detected. Give --inputs that hold objects.",
}


def plain(text: str, style: str = "") -> Text:
    """Control characters in a name could steer the terminal, so they are spelled out."""
    return Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), style)


def say(text: str, style: str = "") -> None:
    console.print(plain(text, style))


def table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that never wrap, so that a pipe gets whole lines."""
    cells = [[plain(cell, _STYLES.get(cell, "")) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(width - cell.cell_len)
        line = Text("  ").join([Text(), *row])
        line.rstrip()
        console.print(line)


def some(names: Iterable[str], most: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (
        f" and {len(listed) - most} more" if len(listed) > most else ""
    )


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def show_error(message: str) -> None:
    errors.print(Text("Error: ", "bold red") + plain(message))


def show_changes(replaced: Iterable[Replaced], kept: Iterable[Kept], verb: str) -> None:
    made: dict[tuple[str, str], list[tuple[str, ...]]] = {}
    for change in replaced:
        made.setdefault((change.kind, change.op), []).append(change.nodes)
    say(f"{verb}:" if made else "Nothing to replace.", "bold")
    table(
        [
            (kind, f"{len(matches)} x {op}", some(name for nodes in matches for name in nodes))
            for (kind, op), matches in made.items()
        ]
    )
    reasons: dict[tuple[str, str], list[str]] = {}
    for entry in kept:
        reasons.setdefault((entry.kind, entry.reason), []).append(entry.node)
    if reasons:
        say("Kept:", "bold")
        table([(kind, f"{some(nodes)}: {reason}") for (kind, reason), nodes in reasons.items()])


def show_replace(result: ReplaceResult) -> None:
    show_changes(result.replaced, result.kept, "Replaced" if result.output else "Would replace")
    if result.added_outputs:
        say(f"Added outputs: {', '.join(result.added_outputs)}")
    if result.data_dependent:
        say(
            f"Shapes depend on the data after {some(result.data_dependent)}. For CUDA graphs, "
            "use --static."
        )
    say(f"Wrote {result.output}" if result.output else "Dry run: nothing was written.", "green")


def show_restore(result: RestoreResult) -> None:
    say(f"Expanded plugin nodes: {counted(result.expanded)}")
    say(f"Wrote {result.output} (opset {result.opset})", "green")


def show_build(result: BuildResult) -> None:
    half = result.half
    precision = result.precision.upper()
    if half and half.nodes:
        precision += f" in {len(half.nodes)} nodes ({some(half.nodes)}); the rest is FP32"
    elif half and result.precision == "fp32":
        precision += ": --fp16 found no dense layer, and boxes and scores never go to half"
    rows = [
        ("Model", str(result.model)),
        ("TensorRT", f"{'RTX ' * (result.runtime == 'rtx')}{result.tensorrt}"),
        ("Precision", precision),
        *(
            [("Kept FP32", f"{some(half.too_large)}: weights too large for half")]
            if half and half.too_large
            else []
        ),
        ("Plugin layers", counted(result.plugins)),
        *([("Load first", str(result.library))] if result.library else []),
    ]
    table(rows)
    say(f"Wrote {result.engine} in {result.seconds:.1f} s", "green")


def show_compare(result: CompareResult) -> None:
    how = "on the GPU" if result.engine_ran else "in onnxruntime on the CPU"
    atol = "scaled to each output" if result.atol is None else f"{result.atol:g}"
    table(
        [
            ("Reference", str(result.reference)),
            ("Candidate", f"{result.candidate}, {how}"),
            ("Tolerance", f"{result.precision.upper()}: rtol {result.rtol:g}, atol {atol}"),
        ]
    )
    for case in result.cases:
        say(f"Inputs: {case.inputs}", "bold")
        table(
            [
                (
                    o.name,
                    o.status,
                    "" if o.max_error is None else f"max error {o.max_error:.3g}",
                    o.detail,
                )
                for o in case.outputs
            ]
        )
    if any(output.status == "rounding" for case in result.cases for output in case.outputs):
        say("rounding: noise the size of a rounding error changes the reference in the same way.")
    if result.engine_skipped:
        say(f"{result.engine_skipped} Only the rewritten graph was checked.", "yellow")
    say(_VERDICTS[result.verdict], f"bold {_STYLES[result.verdict]}")


def _timing_rows(timing: Timing) -> list[tuple[str, str]]:
    launch = (
        "CUDA graph replay"
        if timing.cuda_graph
        else "direct; it cannot be captured as a CUDA graph"
    )
    return [
        (
            "Latency",
            f"median {timing.median_us:,.1f} us, p99 {timing.p99_us:,.1f} us, "
            f"over {timing.runs} runs",
        ),
        ("Throughput", f"{timing.per_second:,.1f} batches/s"),
        ("Launch", launch),
        ("Device memory", f"{timing.device_memory_bytes / 2**20:,.1f} MiB beside the weights"),
    ]


def show_bench(result: BenchResult) -> None:
    table([("Engine", str(result.engine)), ("Inputs", result.inputs), *_timing_rows(result.timing)])
    if layers := sorted(result.timing.layers, key=lambda layer: -layer.microseconds):
        say("Layers, each timed by itself:", "bold")
        table([(f"{layer.microseconds:9.1f} us", layer.kind, layer.name) for layer in layers])
    if result.baseline:
        say("Stock TensorRT on the original model:", "bold")
        table(_timing_rows(result.baseline))
        say(f"Speed-up: {result.speed_up:.2f}x", "bold")
    if result.baseline_fails:
        say(f"There is no baseline. {result.baseline_fails}", "yellow")


def show_doctor(result: DoctorResult) -> None:
    gpu = f"{result.gpu}, driver for CUDA {result.cuda_driver}" if result.gpu else "none found"
    table([("GPU", gpu), ("Library", str(result.library))])
    say("replace, restore, and compare of ONNX files work here.")
    for check in result.runtimes:
        say(f"{check.name} {check.version or ''}", "bold")
        table(
            [
                ("build", check.cannot_build or "works"),
                ("compare, bench", check.cannot_run or "work"),
            ]
        )
    if not result.runtimes:
        say(
            "No TensorRT is installed. Run `pip install tensorrt` or `pip install tensorrt-rtx`.",
            "yellow",
        )
