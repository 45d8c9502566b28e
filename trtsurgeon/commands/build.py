"""`build`: from an ONNX model to a TensorRT engine."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import trtsurgeon
from trtsurgeon import ops
from trtsurgeon.builder.chain_maps import on_the_gpu, wrong_map
from trtsurgeon.builder.engines import Made, make_engine
from trtsurgeon.builder.plans import (
    Int8Times,
    Memory,
    Outcome,
    PlanTime,
    Steps,
    choose_plan,
    keep_fastest,
    lacks_chains,
    time_against_half,
)
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.diagnose.obstacles import with_advice_on_replace
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, check_output
from trtsurgeon.graph import Model
from trtsurgeon.graph.storage import files_of, read_proto
from trtsurgeon.lowering.job import HalfReport
from trtsurgeon.lowering.precision.quantized import drop_quantization
from trtsurgeon.lowering.profiles import ShapesLike, make_profiles
from trtsurgeon.pipeline import FRAMES, FramePipeline
from trtsurgeon.progress import log
from trtsurgeon.reshaping import fitting_size
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.class_names import save_names
from trtsurgeon.runtime.machine import library_path, pick_runtime
from trtsurgeon.runtime.tensors import Profile
from trtsurgeon.state import Snapshot, State, last_state, recording_failure, state_if_readable


@dataclass(frozen=True)
class BuildResult:
    model: Path
    engine: Path
    runtime: str
    tensorrt: str  # its version
    precision: str  # "int8" with Q/DQ nodes; else "fp16" if something in the engine is half
    half: HalfReport | None  # None without fp16
    plugins: dict[str, int]  # layers confirmed in the network, by op
    library: Path | None  # what another program must load first
    profiles: dict[str, Profile]
    seconds: float
    timing_cache: Path | None = None
    plan: str = "tensorrt"  # or "chain"
    convolutions: int = 0  # in the model
    chained_convolutions: int = 0
    aux_streams: int | None = None  # None where their number was left to TensorRT
    plan_times: tuple[PlanTime, ...] = ()  # of the plans that --plan fastest made
    plan_remembered: bool = False  # from an earlier build of this architecture
    int8_times: Int8Times | None = None
    byte_inputs: tuple[str, ...] = ()  # uint8 in the model, and int8 of the same bytes here
    fitting_size: tuple[int, int] | None = None  # a faster --input-size for the frames given


@recording_failure()
def build(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    fp16: bool = False,
    keep_fp32: Sequence[str] = (),
    min_shapes: ShapesLike = None,
    opt_shapes: ShapesLike = None,
    max_shapes: ShapesLike = None,
    workspace: int | str | None = None,
    timing_cache: PathLike | None = None,
    no_timing_cache: bool = False,
    optimization_level: int | None = None,
    embed_plugins: bool = False,
    plan: str | None = None,
    aux_streams: int | None = None,
    runtime: str | None = None,
) -> BuildResult:
    """Build a TensorRT engine. With no model, take the last that was written in this folder.

    Shapes are "name:1x3x640x640" or {"name": (1, 3, 640, 640)}. `workspace` is in MiB, or a size
    such as "2G". `keep_fp32` takes patterns for the names of nodes that `fp16` must leave alone.
    Kernel timings are kept in `timing_cache`, or else in the user's cache folder. `plan` is
    "chain" for our own kernels, "tensorrt" for its layers, or "fastest", the default with a GPU.
    """
    started = time.monotonic()
    if no_timing_cache and timing_cache is not None:
        raise BadInput("--timing-cache and --no-timing-cache contradict each other. Keep one.")
    settings = BuildSettings(
        fp16, tuple(keep_fp32), {}, workspace, optimization_level, embed_plugins
    )
    settings = replace(
        settings, plan="chain" if plan == "chain" else "tensorrt", aux_streams=aux_streams
    )
    source, origin = _model_and_origin(model)
    name = f"{source.stem.removesuffix('.surgeon')}.engine"
    target = Path(output) if output is not None else source.with_name(name)
    check_output(target, map(Path, origin.digests if origin else ()))
    log.info("Reading %s", source)
    proto = read_proto(source)
    files = files_of(source, proto)
    snapshot = Snapshot.of(files)
    check_output(target, files)
    cache: TimingCache | bool = not no_timing_cache
    if timing_cache is not None:
        cache = TimingCache.named(Path(timing_cache), [*files, target])
    opened = ops.open_model(proto, source.parent, inline=None)
    pipeline = FramePipeline.read(opened.metadata)
    preparation = pipeline.preparation if pipeline else None
    profiles = make_profiles(
        opened.graph.fed_inputs, min_shapes, opt_shapes, max_shapes, preparation
    )
    settings, fitting = replace(settings, profiles=profiles), None
    if pipeline and opt_shapes:
        fitting = fitting_size(pipeline, opened.metadata, profiles[FRAMES].opt[1:3])
    process = TensorRtProcess(pick_runtime(runtime))
    plans = _Plans(source, snapshot, process, cache, opened)
    can_race = choose_plan(plan, fp16, process.runtime) == "fastest" and not lacks_chains()
    try:
        with process:
            if can_race and fp16:
                memory = Memory.of(opened, settings, process.title) if cache else None
                steps = Steps(plans.make, plans.fault, plans.time)
                outcome = keep_fastest(settings, target, steps, memory)
            else:
                outcome = Outcome(plans.make(settings, target))
    except BadInput as error:
        raise with_advice_on_replace(error, source) from None
    made, note = outcome.made, outcome.made.note
    if names := save_names(opened.metadata | note.metadata, target):
        log.warning("The class names do not fit in the engine. Keep %s beside it.", names)
    if plan == "chain" and not made.has_chains:
        log.warning("The chain can take none of this model's layers, so all are TensorRT's.")
    State(origin or snapshot, snapshot, Snapshot.of([target]), note.runtime).save()
    int8_times = None
    if can_race and note.precision == "int8":
        int8_times = time_against_half(settings, target, plans.make_unquantized, plans.time)
    return BuildResult(
        model=source,
        engine=target,
        runtime=note.runtime,
        tensorrt=note.tensorrt,
        precision=note.precision,
        half=made.half,
        plugins=note.plugins,
        library=library_path() if note.needs_library else None,
        profiles=profiles,
        seconds=time.monotonic() - started,
        timing_cache=made.timing_cache,
        plan=note.build_settings().plan,
        convolutions=made.convolutions,
        chained_convolutions=made.chained_convolutions,
        aux_streams=note.build_settings().aux_streams,
        plan_times=outcome.times,
        plan_remembered=outcome.remembered,
        int8_times=int8_times,
        byte_inputs=tuple(note.byte_inputs),
        fitting_size=fitting,
    )


@dataclass
class _Plans:
    """Builds, checks and times the plans of one model."""

    source: Path
    snapshot: Snapshot
    process: TensorRtProcess
    cache: TimingCache | bool
    unused: Model | None  # a build changes the model that it is given

    def open(self) -> Model:
        model, self.unused = self.unused, None
        return model or ops.open_model(read_proto(self.source), self.source.parent, inline=None)

    def make(self, settings: BuildSettings, engine: Path) -> Made:
        return make_engine(self.open(), self.snapshot, settings, self.process, engine, self.cache)

    def make_unquantized(self, settings: BuildSettings, engine: Path) -> Made:
        drop_quantization(model := self.open())
        return make_engine(model, self.snapshot, settings, self.process, engine, self.cache)

    def fault(self, made: Made, engine: Path) -> str | None:
        """Where `compare` finds nothing to judge by, the chain's own maps decide."""
        log.info("Checking the chain against onnxruntime")
        verdict, runtime = "inconclusive", self.process.runtime
        with suppress(BadInput):
            compared = trtsurgeon.compare(self.source, engine, runtime=runtime, trust_engine=True)
            verdict = compared.verdict
        if verdict == "differ":
            return "Its results differ from onnxruntime's."
        if verdict == "pass":
            return None
        settings = made.note.build_settings()
        run = on_the_gpu(self.snapshot, settings, runtime)
        return wrong_map(self.open, settings, made.target, made.chain_ends, run)

    def time(self, engine: Path) -> float:
        timed = trtsurgeon.bench(engine, runtime=self.process.runtime, trust_engine=True)
        return timed.timing.median_us


def _model_and_origin(model: PathLike | None) -> tuple[Path, Snapshot | None]:
    """The model to build, and the original that `replace` made it from."""
    if model is not None:
        state = state_if_readable()
        return Path(model), state.source if state and state.model.is_of(Path(model)) else None
    state = last_state()
    if state is None:
        raise BadInput(
            "No model has been rewritten in this folder. Run `trtsurgeon replace MODEL`, "
            "or name a model."
        )
    return state.fresh_models()[1], state.source
