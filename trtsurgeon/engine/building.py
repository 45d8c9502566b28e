"""Parsing a model and building its engine. This runs where TensorRT is loaded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtsurgeon.engine import tensorrt8
from trtsurgeon.engine.machine import find_gpu, library_path, why_it_cannot_build
from trtsurgeon.engine.monitor import progress_monitor
from trtsurgeon.engine.session import Session
from trtsurgeon.engine.timing_cache import TimingCache
from trtsurgeon.errors import REPLACE_AGAIN, BadInput, MachineLacks
from trtsurgeon.files import atomic_write
from trtsurgeon.lowering.profiles import Profile
from trtsurgeon.lowering.settings import BuildSettings


@dataclass(frozen=True)
class BuildRequest:
    model: Path
    engine: Path
    name: str = ""
    settings: BuildSettings = field(default_factory=BuildSettings)
    plugins: dict[str, int] = field(default_factory=dict)  # the layers to expect
    node_names: Collection[str] = ()
    half_tensors: Collection[str] = ()
    single_tensors: Collection[str] = ()
    int8_tensors: Collection[str] = ()  # inside regions that run in INT8, whatever their type
    timing_cache: TimingCache | None = None
    half_regions: Mapping[str, int] = field(default_factory=dict)  # as in lowering.Job
    has_products: bool = False  # of two computed tensors, as attention has


def runtime_version(session: Session) -> str:
    return session.version


def build_engine(session: Session, request: BuildRequest) -> list[str]:
    """Returns warnings for the user."""
    trt = session.trt
    if reason := why_it_cannot_build(session.runtime):
        raise MachineLacks(reason)
    session.load_plugins()
    builder = trt.Builder(session.logger)
    network = session.create_network(builder)
    _parser = parse(session, network, request)
    _confirm_plugins(network, request.plugins)
    network.name = request.name

    config = configure(session, builder, request.settings, request.settings.varying)
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # it would keep 10 bits of each FP32 operand
    rounded: list[str] = []
    warnings: list[str] = []
    if request.int8_tensors:  # so that the engine can tell which layers really run in INT8
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if session.is_legacy:
        tensorrt8.allow_varying_images(trt, network, config, request.has_products)
        if request.int8_tensors:
            config.set_flag(trt.BuilderFlag.INT8)
        if request.half_tensors or (request.int8_tensors and request.settings.fp16):
            types = request.single_tensors, request.half_tensors, request.int8_tensors
            tensorrt8.pin_layers(trt, network, config, *types)
            if tensorrt8.can_select(config):
                selector = tensorrt8.region_selector(trt, rounded, request.half_regions)
                config.algorithm_selector = selector
            else:
                warnings.append(tensorrt8.UNSELECTED_WARNING)
    warnings += serialize(session, builder, network, config, request, rounded)
    return [*tensorrt8.rounding_warnings(session.version, rounded), *warnings]


def parse(session: Session, network: Any, request: BuildRequest) -> Any:
    """Returns the parser, which owns the weights until the build ends."""
    parser = session.trt.OnnxParser(network, session.logger)
    if session.is_legacy:
        tensorrt8.configure_parser(session.trt, parser)
    if not parser.parse_from_file(str(request.model)):
        reasons = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        raise _failure("parse", session.take_errors() or "\n".join(reasons), request)
    return parser


def serialize(
    session: Session,
    builder: Any,
    network: Any,
    config: Any,
    request: BuildRequest,
    half_only: Collection[str] = (),
) -> list[str]:
    """Build the network into the request's file. Returns warnings about the timing cache."""
    trt, warnings = session.trt, list[str]()
    if hasattr(trt, "IProgressMonitor"):
        config.progress_monitor = _monitor = progress_monitor(trt)
    cache = request.timing_cache and request.timing_cache.load(config, warnings)
    complaint = session.take_errors()
    # Without a GPU nothing is timed, and TensorRT-RTX says that it found none.
    if complaint and cache is not None and find_gpu() and not tensorrt8.is_false_alarm(complaint):
        warnings.append(f"TensorRT did not use the timing cache. It said:\n{complaint}")
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise _failure("build", session.take_errors(), request, half_only)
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
        tensorrt8.HALF_ONLY_CURE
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
