from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.diagnose.obstacles import with_advice_on_replace
from trtsurgeon.engine.class_names import save_names
from trtsurgeon.engine.machine import library_path, pick_runtime
from trtsurgeon.engine.making import make_engine
from trtsurgeon.engine.timing_cache import TimingCache
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, check_output
from trtsurgeon.graph.storage import files_of, read_proto
from trtsurgeon.lowering.precision import HalfReport
from trtsurgeon.lowering.profiles import Profile, ShapesLike, make_profiles
from trtsurgeon.lowering.settings import BuildSettings
from trtsurgeon.pipeline import FRAMES
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.progress import log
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
    runtime: str | None = None,
) -> BuildResult:
    """Build a TensorRT engine. With no model, take the last that was written in this folder.

    Shapes are "name:1x3x640x640" or {"name": (1, 3, 640, 640)}. `workspace` is in MiB, or a size
    such as "2G". `keep_fp32` takes patterns for the names of nodes that `fp16` must leave alone.
    Kernel timings are kept in `timing_cache`, or else in the user's cache folder.
    """
    started = time.monotonic()
    if no_timing_cache and timing_cache is not None:
        raise BadInput("--timing-cache and --no-timing-cache contradict each other. Keep one.")
    settings = BuildSettings(
        fp16, tuple(keep_fp32), {}, workspace, optimization_level, embed_plugins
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
    frames = FRAMES if END_TO_END_KEY in opened.metadata else None
    profiles = make_profiles(opened.graph.fed_inputs, min_shapes, opt_shapes, max_shapes, frames)
    settings = replace(settings, profiles=profiles)
    try:
        made = make_engine(opened, snapshot, settings, pick_runtime(runtime), target, cache)
    except BadInput as error:
        raise with_advice_on_replace(error, source) from None
    note = made.note
    if names := save_names(opened.metadata | note.metadata, target):
        log.warning("The class names do not fit in the engine. Keep %s beside it.", names)
    State(origin or snapshot, snapshot, Snapshot.of([target]), note.runtime).save()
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
    )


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
