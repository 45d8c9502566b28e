"""Parsing a model and building its engine. This runs where TensorRT is loaded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from trtsurgeon.builder.monitor import progress_monitor
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.errors import REPLACE_AGAIN, BadInput, MachineLacks
from trtsurgeon.files import atomic_write
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.machine import find_gpu, library_path, why_it_cannot_build
from trtsurgeon.runtime.session import Session
from trtsurgeon.runtime.tensors import Profile
from trtsurgeon.tensorrt8 import config as tensorrt8
from trtsurgeon.tensorrt8.borders import HALF_ONLY_CURE, RegionBorders, build_with_fp32_borders


@dataclass(frozen=True)
class BuildRequest(tensorrt8.GraphFacts):
    model: Path
    engine: Path
    name: str = ""
    settings: BuildSettings = field(default_factory=BuildSettings)
    plugins: dict[str, int] = field(default_factory=dict)  # the layers to expect
    node_names: Collection[str] = ()
    timing_cache: TimingCache | None = None


@dataclass(frozen=True)
class Draft:
    """A network that is ready to build."""

    builder: Any
    network: Any
    parser: Any  # which owns the weights
    config: Any


def build_engine(session: Session, request: BuildRequest) -> list[str]:
    """Returns warnings for the user."""
    if reason := why_it_cannot_build(session.runtime):
        raise MachineLacks(reason)
    session.load_plugins()
    if not (session.is_legacy and request.needs_pins(request.settings.fp16)):
        return serialize(session, _draft(session, request), request)
    return build_with_fp32_borders(
        session,
        RegionBorders(request.half_regions),
        partial(_draft, session, request),
        partial(serialize, session, request=request),
        request.timing_cache,
        request.name,
    )


def _draft(session: Session, request: BuildRequest) -> Draft:
    trt = session.trt
    builder = trt.Builder(session.logger)
    network = session.create_network(builder)
    parser = parse(session, network, request)
    _confirm_plugins(network, request.plugins)
    network.name = request.name

    config = configure(session, builder, request.settings, request.settings.varying)
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # it would keep 10 bits of each FP32 operand
    if request.int8_tensors:  # so that the engine can tell which layers really run in INT8
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if session.is_legacy:
        tensorrt8.configure_network(trt, network, config, request, request.settings.fp16)
    return Draft(builder, network, parser, config)


def parse(session: Session, network: Any, request: BuildRequest) -> Any:
    parser = session.trt.OnnxParser(network, session.logger)
    if session.is_legacy:
        tensorrt8.configure_parser(session.trt, parser)
    if not parser.parse_from_file(str(request.model)):
        reasons = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        raise _failure("parse", session.take_errors() or "\n".join(reasons), request)
    return parser


def serialize(
    session: Session,
    draft: Draft,
    request: BuildRequest,
    half_only: Callable[[], Collection[str]] = tuple,
    is_fit: Callable[[], bool] = lambda: True,
) -> list[str]:
    """Build it, into the request's file if it is fit. Returns warnings about the timing cache."""
    trt, config, warnings = session.trt, draft.config, list[str]()
    if hasattr(trt, "IProgressMonitor"):
        config.progress_monitor = _monitor = progress_monitor(trt)
    cache = request.timing_cache and request.timing_cache.load(config, warnings)
    complaint = session.take_errors()
    # Without a GPU nothing is timed, and TensorRT-RTX says that it found none.
    if complaint and cache is not None and find_gpu() and not tensorrt8.is_false_alarm(complaint):
        warnings.append(f"TensorRT did not use the timing cache. It said:\n{complaint}")
    engine = draft.builder.build_serialized_network(draft.network, config)
    if engine is None:
        raise _failure("build", session.take_errors(), request, half_only())
    if is_fit():
        with atomic_write(request.engine) as file:
            file.write(engine)
    if request.timing_cache is not None:
        request.timing_cache.save(config, cache, warnings)
    return warnings


def _confirm_plugins(network: Any, expected: dict[str, int]) -> None:
    kinds = Counter(network.get_layer(index).type.name for index in range(network.num_layers))
    found = kinds["PLUGIN_V2"] + kinds["PLUGIN_V3"]
    if found < sum(expected.values()):
        raise BadInput(
            f"The model has {sum(expected.values())} plugin nodes, but TensorRT made only {found} "
            f"plugin layers. {REPLACE_AGAIN}"
        )


def configure(
    session: Session, builder: Any, settings: BuildSettings, profiles: Mapping[str, Profile]
) -> Any:
    """`profiles` are those of the inputs that are open in the network."""
    trt = session.trt
    config = builder.create_builder_config()
    if settings.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace_bytes)
    if settings.optimization_level is not None and hasattr(config, "builder_optimization_level"):
        config.builder_optimization_level = settings.optimization_level
    if settings.aux_streams is not None:
        config.max_aux_streams = settings.aux_streams
    if settings.embed_plugins:
        config.plugins_to_serialize = [str(library_path())]
    if profiles:
        profile = builder.create_optimization_profile()
        for name, shapes in profiles.items():
            profile.set_shape(name, shapes.min, shapes.opt, shapes.max)
        config.add_optimization_profile(profile)
    if session.is_legacy:
        tensorrt8.configure(trt, builder, config, settings)
    return config


def _failure(
    step: str, log: str, request: BuildRequest, half_only: Collection[str] = ()
) -> BadInput:
    """Lead with the node that TensorRT's log speaks of first."""
    mentions = {
        name: found.start()
        for name in request.node_names
        if name in log
        and (found := re.search(rf"(?<![\w/]){re.escape(name)}(_\d+)?(?![\w/])", log))
    }
    node = min(mentions, key=lambda name: (mentions[name], -len(name)), default=None)
    place = f"node '{node}'" if node else "the model"
    is_half_only = any(region in log for region in half_only)
    cure = (
        HALF_ONLY_CURE
        if is_half_only
        else "Export the model without that op, or try another TensorRT with --runtime."
    )
    details = "\n".join(line[:400] for line in log.splitlines()[-6:])
    return BadInput.of(
        f"TensorRT cannot {step} {place}.",
        cure,
        [node] if node else [],
        f"TensorRT said:\n{details}",
    )
