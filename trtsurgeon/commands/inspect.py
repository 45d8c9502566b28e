"""`inspect`: describing a model or an engine, and what would stop its build."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from trtsurgeon import ops
from trtsurgeon.builder.parsing import ask_parser, find_refused
from trtsurgeon.builder.passes import BEFORE_HALF, lower
from trtsurgeon.builder.targets import ANY_TENSORRT, target_of
from trtsurgeon.diagnose import obstacles
from trtsurgeon.diagnose.half import overflows
from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.graph import Model, Value
from trtsurgeon.graph.convert import read_type, to_proto
from trtsurgeon.graph.raising import opset_of
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.inputs.input_files import given_inputs
from trtsurgeon.lowering.job import Obstacle
from trtsurgeon.lowering.precision.half import to_half
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.progress import log
from trtsurgeon.rules.base import Kept, Replaced
from trtsurgeon.rules.driver import ANCHORS, rewrite
from trtsurgeon.rules.padding.remaining import inner_data_dependence
from trtsurgeon.runners.child import describe_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runners.raising import raise_if_old
from trtsurgeon.runtime import machine
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.class_names import LOST, are_lost
from trtsurgeon.runtime.engine_files import find_engine, model_of
from trtsurgeon.runtime.loading import has_engine_header, is_engine
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.tensors import EngineTensor, Profile
from trtsurgeon.state import Snapshot


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None  # a name or None where a length varies
    profile: Profile | None = None  # the shapes that an engine's input may have


@dataclass(frozen=True)
class ModelFacts:
    opset: int
    nodes: int
    replaced: tuple[Replaced, ...]  # what `replace` would do
    kept: tuple[Kept, ...]
    obstacles: tuple[Obstacle, ...]  # that would be left
    parser: str | None  # the TensorRT whose parser was asked


@dataclass(frozen=True)
class EngineFacts:
    note: EngineNote | None  # None unless `build` made it
    model: Path | None  # a file here that has the SHA-256 of its model
    needs_library: bool | None  # None without a note
    library: Path | None  # the installed one, if it is needed


@dataclass(frozen=True)
class InspectResult:
    path: Path
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    model: ModelFacts | None  # one of these two is given
    engine: EngineFacts | None
    not_checked: tuple[str, ...]  # each with its reason
    pipeline: dict[str, str] = field(default_factory=dict)  # of an end-to-end model, in words


def inspect(
    path: PathLike,
    *,
    inputs: PathLike | Mapping[str, Any] | None = None,
    runtime: str | None = None,
    trust_engine: bool = False,
) -> InspectResult:
    """Describe an ONNX model and what stands between it and TensorRT, or describe an engine.

    With `inputs`, the model is also run on the CPU to find values that FP16 cannot hold.
    """
    file = Path(path)
    require_file(file, "an ONNX model or an engine")
    if not is_engine(file):
        return _inspect_model(file, inputs, runtime)
    if inputs is not None:
        raise BadInput("--inputs measures a model's values. Name the ONNX model, or leave it out.")
    return _inspect_engine(file, runtime, trust_engine)


def _inspect_model(
    path: Path, inputs: PathLike | Mapping[str, Any] | None, runtime: str | None
) -> InspectResult:
    if runtime is not None:
        machine.pick_runtime(runtime)
    log.info("Reading %s", path)
    proto = read_proto(path)
    model = ops.open_model(raise_if_old(proto, path), path.parent, inline=ANCHORS)
    given = model.graph.fed_inputs
    interface = [tuple(map(_tensor, values)) for values in (given, model.graph.outputs)]
    feeds = None if inputs is None else given_inputs(inputs, None, given).values()
    node_count = sum(1 for _ in model.graph.walk())
    report = rewrite(model, obstacles.EVERY_KIND, static=False)

    if model.proto.functions:
        model = _reopened(to_proto(model), path)
    found = list(obstacles.open_inputs(model))
    waiting = list(obstacles.data_dependent(model, report))

    not_checked: list[str] = []
    with ExitStack() as stack:
        try:
            process = stack.enter_context(TensorRtProcess(machine.pick_runtime(runtime)))
            chosen, target = process.runtime, target_of(process.runtime, process.version)
            if reason := machine.why_it_cannot_build(chosen):
                raise MachineLacks(reason)
        except MachineLacks as error:
            not_checked.append(f"Unsupported ops: no parser was asked. {error}")
            chosen, target = None, ANY_TENSORRT
        found += lower(model, BuildSettings(fp16=True), target, BEFORE_HALF).obstacles
        if chosen is not None:
            found += _ask_parser(model, path, process, not_checked)
    if chosen is not None and not target.inner_data_dependence and inner_data_dependence(model):
        if any(obstacle.effect == "stops" for obstacle in found):
            not_checked.append(
                f"Whether {target.title} builds the lengths that depend on the data."
            )
        else:
            found += obstacles.refused_by_builder(model, Snapshot.of([path]), chosen)
    found += waiting

    staged = None if feeds is None else to_proto(model)
    half = to_half(model.graph)
    peaks: dict[str, float] = {}
    if half.nodes and staged is not None and feeds is not None:
        log.info("Running %s", path)
        peaks = overflows(_reopened(staged, path), set(half.nodes), feeds)
    elif half.nodes:
        not_checked.append("Values that overflow FP16: only weights were read. Add --inputs.")
    found += obstacles.half_range(half.too_large, peaks, half.nodes)
    facts = ModelFacts(
        opset_of(proto),
        node_count,
        tuple(report.replaced),
        tuple(report.kept),
        tuple(obstacles.with_reasons(found, report.kept)),
        target.title if chosen else None,
    )
    steps = _steps(model.metadata)
    return InspectResult(path, interface[0], interface[1], facts, None, tuple(not_checked), steps)


def _steps(metadata: Mapping[str, str]) -> dict[str, str]:
    pipeline = Pipeline.read(metadata)
    return pipeline.describe() if pipeline else {}


def _reopened(proto: onnx.ModelProto, path: Path) -> Model:
    return ops.open_model(proto, path.parent, inline=None)


def _ask_parser(
    model: Model, path: Path, process: TensorRtProcess, not_checked: list[str]
) -> list[Obstacle]:
    log.info("Asking TensorRT's parser")
    answer = find_refused(model, partial(ask_parser, process, path))
    if answer.unchecked:
        not_checked.append(
            f"Unsupported ops among {answer.unchecked} nodes that follow what the parser refuses. "
            "Inspect the model again once that is cured."
        )
    return list(obstacles.unsupported(answer.refused))


def _tensor(value: Value) -> Tensor:
    _, shape = (None, None) if value.declared is None else read_type(value.declared.type)
    dtype = None if value.dtype is None else str(value.dtype)
    return Tensor(value.name, dtype, None if shape is None else tuple(shape))


def _inspect_engine(path: Path, runtime: str | None, trusted: bool) -> InspectResult:
    note = EngineNote.from_file(path)
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    not_checked = []
    try:
        file, chosen = find_engine(path, runtime, trusted)
        if reason := machine.why_it_cannot_run(chosen):
            raise MachineLacks(reason)
        with TensorRtProcess(chosen) as process:
            info = process.call(describe_engine, file)
        note = info.note
        inputs, outputs = (tuple(map(_engine_tensor, side)) for side in (info.inputs, info.outputs))
    except SurgeonError as error:
        if note is None and not has_engine_header(path):
            raise BadInput(f"{path} is not a TensorRT engine. Build or copy it again.") from error
        not_checked.append(f"Inputs, outputs and damage: the engine was not loaded. {error}")
    needs_library = None if note is None else note.needs_library
    facts = EngineFacts(
        note,
        None if note is None else model_of(path, note),
        needs_library,
        machine.library_path() if needs_library else None,
    )
    steps = _steps(note.metadata if note else {})
    if note and are_lost(note.metadata):
        steps["Classes"] = LOST
    return InspectResult(path, inputs, outputs, None, facts, tuple(not_checked), steps)


def _engine_tensor(tensor: EngineTensor) -> Tensor:
    shape = tuple(length if length >= 0 else None for length in tensor.shape)
    return Tensor(tensor.name, tensor.declared or tensor.dtype, shape, tensor.profile)
