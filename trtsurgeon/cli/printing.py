"""Printing each command's result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from trtsurgeon.cli.accuracy_printing import show_evaluate, show_quantize
from trtsurgeon.cli.compare_printing import show_compare
from trtsurgeon.cli.doctor_printing import show_doctor
from trtsurgeon.cli.plan_printing import plan_rows, show_plan_remarks
from trtsurgeon.cli.predict_printing import show_predict
from trtsurgeon.cli.terminal import counted, say, some, table

if TYPE_CHECKING:
    from trtsurgeon import (
        BenchResult,
        BuildResult,
        DeepStreamResult,
        ExportResult,
        InspectResult,
        ReplaceResult,
        RestoreResult,
    )
    from trtsurgeon.commands.inspect import EngineFacts, ModelFacts, Tensor
    from trtsurgeon.rules.base import Kept, Replaced
    from trtsurgeon.runners.timing import Timing

__all__ = ["show_compare", "show_doctor", "show_evaluate", "show_predict", "show_quantize"]


def show_changes(replaced: Sequence[Replaced], kept: Iterable[Kept], verb: str) -> None:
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
    for caveat in dict.fromkeys(change.caveat for change in replaced if change.caveat):
        say(caveat, "yellow")
    reasons: dict[tuple[str, str], list[str]] = {}
    for entry in kept:
        reasons.setdefault((entry.kind, entry.reason), []).append(entry.node)
    if reasons:
        say("Kept:", "bold")
        table([(kind, f"{some(nodes)}: {reason}") for (kind, reason), nodes in reasons.items()])


def show_replace(result: ReplaceResult) -> None:
    show_changes(result.replaced, result.kept, "Replaced" if result.output else "Would replace")
    if result.custom_nodes:
        say("Custom nodes left as they are. TensorRT needs their own plugins:", "yellow")
        table([(f"{len(nodes)} x {op}", some(nodes)) for op, nodes in result.custom_nodes.items()])
    if result.raised_from:
        say(f"Raised from opset {result.raised_from}.")
    if result.reshaped:
        say(f"Changed to {result.reshaped}.")
    table(list(result.pipeline.items()))
    if result.added_outputs:
        say(f"Added outputs: {', '.join(result.added_outputs)}")
    if result.data_dependent:
        advice = (
            "For CUDA graphs, use --static."
            if result.static_helps
            else "That rules out CUDA graphs."
        )
        say(f"Shapes depend on the data after {some(result.data_dependent)}. {advice}")
    say(f"Wrote {result.output}" if result.output else "Dry run: nothing was written.", "green")


def show_restore(result: RestoreResult) -> None:
    say(f"Expanded plugin nodes: {counted(result.expanded)}")
    say(f"Wrote {result.output} (opset {result.opset})", "green")


def show_build(result: BuildResult) -> None:
    half = result.half
    precision = result.precision.upper()
    if half and half.nodes:
        precision = precision.replace("INT8", "INT8 where the model has Q/DQ, and FP16")
        precision += f" in {len(half.nodes)} nodes ({some(half.nodes)}); the rest is FP32"
    elif half and result.precision == "fp32":
        precision += ": --fp16 found no dense layer, and boxes and scores never go to half"
    rows = [
        ("Model", str(result.model)),
        ("TensorRT", _version(result.runtime, result.tensorrt)),
        ("Precision", precision),
        *(
            [("Kept FP32", f"{some(half.too_large)}: weights too large for half")]
            if half and half.too_large
            else []
        ),
        *plan_rows(result),
        ("Plugin layers", counted(result.plugins)),
        *([("Load first", str(result.library))] if result.library else []),
    ]
    table(rows)
    show_plan_remarks(result)
    if result.fitting_size:
        say(
            "The network is square and these frames are not, so much of its input is padding. "
            "It runs faster with `trtsurgeon replace --end-to-end --input-size {}x{}` on the "
            "original model.".format(*result.fitting_size)
        )
    say(f"Wrote {result.engine} in {result.seconds:.1f} s", "green")


def _version(runtime: str, number: str) -> str:
    return f"RTX {number}" if runtime == "rtx" else number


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


def _show_layers(timing: Timing) -> None:
    if layers := sorted(timing.layers, key=lambda layer: -layer.microseconds):
        say("Layers, each timed by itself:", "bold")
        table([(f"{layer.microseconds:9.1f} us", layer.kind, layer.name) for layer in layers])


def show_bench(result: BenchResult) -> None:
    table([("Engine", str(result.engine)), ("Inputs", result.inputs), *_timing_rows(result.timing)])
    _show_layers(result.timing)
    if result.baseline:
        say("Stock TensorRT:", "bold")
        table([("Model", result.baseline_build or ""), *_timing_rows(result.baseline)])
        _show_layers(result.baseline)
        say(f"Speed-up: {result.speed_up:.2f}x", "bold")
    if result.baseline_fails:
        say(f"There is no baseline. {result.baseline_fails}", "yellow")


def show_export_triton(result: ExportResult) -> None:
    batching = f"up to {result.max_batch_size} images"
    version = f"TensorRT {result.tensorrt}" if result.tensorrt else "the TensorRT that built it"
    needs = f"{version}, and this kind of GPU"
    if result.backend == "python":
        needs = "trtsurgeon in its Python" + (f", with {needs}" if result.tensorrt else "")
    table(
        [
            ("Engine", str(result.engine)),
            ("Batching", f"none. {result.not_batched}" if result.not_batched else batching),
            ("The server needs", needs),
        ]
    )
    say(f"Wrote {result.model}. Start the server with:", "green")
    say(result.command)


def show_export_deepstream(result: DeepStreamResult) -> None:
    table(
        [
            ("Engine", str(result.engine)),
            ("Frames", f"{result.preparation}; up to {result.batch_size} at once"),
            ("Parser", result.parser),
            ("DeepStream needs", f"TensorRT {result.tensorrt}, and this kind of GPU"),
        ]
    )
    say(f"Wrote {result.config.parent}. Give nvinfer this property:", "green")
    say(f"config-file-path={result.config.absolute()}")


def show_inspect(result: InspectResult) -> None:
    if result.model:
        say(f"{result.path}: ONNX opset {result.model.opset}, {result.model.nodes} nodes", "bold")
    else:
        say(f"{result.path}: a TensorRT engine", "bold")
    sides = {"input": result.inputs, "output": result.outputs}
    table([(side, t.name, t.dtype or "?", _shapes(t)) for side, ts in sides.items() for t in ts])
    table(list(result.pipeline.items()))
    if result.model:
        _show_model(result.model)
    if result.engine:
        _show_engine(result.engine)
    if result.not_checked:
        say("Not checked:", "bold")
        table([(reason,) for reason in result.not_checked])


def _shapes(tensor: Tensor) -> str:
    def spell(shape: Iterable[object]) -> str:
        return f"[{', '.join('?' if length is None else str(length) for length in shape)}]"

    profile = tensor.profile
    if profile and profile.min != profile.max:
        return f"{spell(profile.min)} to {spell(profile.max)}, tuned for {spell(profile.opt)}"
    return "any shape" if tensor.shape is None else spell(tensor.shape)


def _show_model(model: ModelFacts) -> None:
    show_changes(model.replaced, model.kept, "Would replace")
    say("Obstacles after `replace`:" if model.obstacles else "No obstacle was found.", "bold")
    cures: dict[str, dict[tuple[str, str], list[str]]] = {}
    for found in model.obstacles:
        problems = cures.setdefault(found.cure, {})
        problems.setdefault((found.effect, found.problem), []).append(found.node or "the model")
    rows = []
    for cure, problems in cures.items():
        rows += [(effect, f"{some(nodes)}: {text}") for (effect, text), nodes in problems.items()]
        rows.append(("", f"Cure: {cure}"))
    table(rows)
    if model.parser:
        say(f"Checked with the parser of {model.parser}. Its builder may still refuse a node.")


def _show_engine(engine: EngineFacts) -> None:
    note = engine.note
    if note is None:
        say("No record of `trtsurgeon build` was found in it, so its origin is unknown.")
        return
    settings = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")
        for name, value in note.settings.items()
        if value is not None and value is not False
    ]
    library = "inside the engine" if note.embedded else str(engine.library or "not needed")
    table(
        [
            ("Built by", f"trtsurgeon {note.release} {' '.join(settings)}"),
            ("TensorRT", _version(note.runtime, note.tensorrt)),
            ("Precision", note.precision.upper()),
            *([("Kept FP32", ", ".join(note.keep_fp32))] if note.keep_fp32 else []),
            ("Model", f"{note.model}, SHA-256 {note.model_sha256}"),
            ("Same file", str(engine.model or "none found here")),
            ("Plugin layers", counted(note.plugins)),
            ("Library", library),
        ]
    )
