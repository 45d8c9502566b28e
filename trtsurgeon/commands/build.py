from __future__ import annotations

import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import trtsurgeon
from trtsurgeon import ops
from trtsurgeon.engine import staging
from trtsurgeon.engine.building import BuildRequest, build_engine, runtime_version
from trtsurgeon.engine.fences import add_fences
from trtsurgeon.engine.machine import is_legacy, library_path, pick_runtime, runtime_title
from trtsurgeon.engine.note import EngineNote
from trtsurgeon.engine.precision import HalfReport, to_half
from trtsurgeon.engine.process import TensorRtProcess
from trtsurgeon.engine.profiles import Profile, ShapesLike, make_profiles
from trtsurgeon.engine.running import has_engine_header
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import PathLike, check_output
from trtsurgeon.graph.storage import files_of, read_proto, save
from trtsurgeon.progress import log
from trtsurgeon.state import Snapshot, State, last_state, state_if_readable


@dataclass(frozen=True)
class BuildResult:
    model: Path
    engine: Path
    runtime: str
    tensorrt: str  # its version
    precision: str  # "fp16" only if something in the engine is half
    half: HalfReport | None  # None without fp16
    plugins: dict[str, int]  # layers confirmed in the network, by op
    library: Path | None  # what another program must load first
    profiles: dict[str, Profile]
    seconds: float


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
    optimization_level: int | None = None,
    embed_plugins: bool = False,
    runtime: str | None = None,
) -> BuildResult:
    """Build a TensorRT engine. With no model, take the last that `replace` wrote in this folder.

    Shapes are "name:1x3x640x640" or {"name": (1, 3, 640, 640)}. `workspace` is in MiB, or a size
    such as "2G". `keep_fp32` takes patterns for the names of nodes that `fp16` must leave alone.
    """
    source, origin = _model_and_origin(model)
    name = f"{source.stem.removesuffix('.surgeon')}.engine"
    target = Path(output) if output is not None else source.with_name(name)
    check_output(target, map(Path, origin.digests if origin else ()))
    result, snapshot = build_unrecorded(
        source,
        target,
        fp16=fp16,
        keep_fp32=keep_fp32,
        min_shapes=min_shapes,
        opt_shapes=opt_shapes,
        max_shapes=max_shapes,
        workspace=workspace,
        timing_cache=timing_cache,
        optimization_level=optimization_level,
        embed_plugins=embed_plugins,
        runtime=runtime,
    )
    State(origin or snapshot, snapshot, Snapshot.of([target]), result.runtime).save()
    return result


def build_unrecorded(
    source: Path,
    target: Path,
    *,
    fp16: bool = False,
    keep_fp32: Sequence[str] = (),
    min_shapes: ShapesLike = None,
    opt_shapes: ShapesLike = None,
    max_shapes: ShapesLike = None,
    workspace: int | str | None = None,
    timing_cache: PathLike | None = None,
    optimization_level: int | None = None,
    embed_plugins: bool = False,
    runtime: str | None = None,
) -> tuple[BuildResult, Snapshot]:
    """`build`, leaving the folder's last step as it is. Also returns the model as it was read."""
    started = time.monotonic()
    log.info("Reading %s", source)
    proto = read_proto(source)
    files = files_of(source, proto)
    snapshot = Snapshot.of(files)
    check_output(target, files)
    cache = None if timing_cache is None else Path(timing_cache)
    if cache is not None:
        _check_timing_cache(cache, [*files, target])
    workspace_bytes = _parse_size(workspace)
    if optimization_level not in (None, *range(6)):
        raise BadInput("--optimization-level runs from 0 to 5.")

    opened = ops.open_model(proto, source.parent, inline=None)
    staging.freeze_defaults(opened)
    profiles = make_profiles(opened.graph.inputs, min_shapes, opt_shapes, max_shapes)
    staging.check_top_k(opened, profiles)
    varying = staging.fix_shapes(opened, profiles)

    chosen = pick_runtime(runtime)
    with (
        TensorRtProcess(chosen) as process,
        tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder,
    ):
        version = process.call(runtime_version)
        if embed_plugins and version.startswith("8.5"):
            raise MachineLacks(
                f"TensorRT {version} cannot embed plugins. Build without --embed-plugins and load "
                f"{library_path()} before the engine, or use TensorRT 8.6 or later."
            )
        legacy = is_legacy(chosen, version)
        staging.simplify(opened, legacy)
        half = to_half(opened.graph, keep_fp32) if fp16 else None
        if legacy:
            add_fences(opened)
        nodes = list(opened.graph.walk())
        values = [*opened.graph.inputs, *(value for node in nodes for value in node.outputs)]
        halves = {value.name for value in values if value.dtype == np.float16}
        plugins = dict(Counter(node.op for node in ops.plugin_nodes(opened)))
        note = EngineNote(
            release=trtsurgeon.__version__,
            runtime=chosen,
            tensorrt=version,
            precision="fp16" if halves else "fp32",
            model=source.name,
            model_sha256=snapshot.digests[snapshot.path],
            plugins=plugins,
            metadata={
                key: text for key, text in opened.metadata.items() if key.startswith(ops.DOMAIN)
            },
            embedded=embed_plugins,
            keep_fp32=list(keep_fp32),
            settings={
                "fp16": fp16,
                "workspace": workspace,
                "optimization_level": optimization_level,
            },
        )
        request = BuildRequest(
            model=save(opened, Path(folder, "model.onnx"))[0],
            engine=target,
            name=note.to_name(),
            profiles=varying,
            plugins=plugins,
            node_names=[node.name for node in nodes],
            half_tensors=halves,
            single_tensors={value.name for value in values if value.dtype == np.float32},
            workspace=workspace_bytes,
            timing_cache=cache,
            embed_plugins=embed_plugins,
            optimization_level=optimization_level,
        )
        snapshot.fresh_path("trtsurgeon build")  # another run may have replaced its weights
        log.info("Building %s with %s", target, runtime_title(chosen, version))
        for warning in process.call(build_engine, request):
            log.warning("%s", warning)

    library = library_path() if plugins and not embed_plugins else None
    seconds = time.monotonic() - started
    return BuildResult(
        source, target, chosen, version, note.precision, half, plugins, library, profiles, seconds
    ), snapshot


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


def _check_timing_cache(path: Path, others: list[Path]) -> None:
    """It is overwritten after the build, and TensorRT-RTX takes any file for an empty cache."""
    check_output(path, others, "--timing-cache")
    holds_something = path.exists() and path.stat().st_size > 0
    # Caches start as engines do.
    if holds_something and (not has_engine_header(path) or EngineNote.from_file(path)):
        raise BadInput(
            f"{path} is not a timing cache, and would be overwritten. Name another file."
        )


def _parse_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    parsed = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMG])(?:I?B)?)?\s*", str(size).upper())
    if parsed is None:
        raise BadInput(f"--workspace cannot read {size!r}. Give MiB, or a size such as 512M or 2G.")
    return int(float(parsed[1]) * 1024 ** (1 + "KMG".index(parsed[2] or "M")))
