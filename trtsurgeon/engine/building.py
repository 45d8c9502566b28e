"""Parsing a model and building its engine. This runs where TensorRT is loaded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtsurgeon.engine.machine import library_path, why_it_cannot_build
from trtsurgeon.engine.pinning import pin_layers, region_selector
from trtsurgeon.engine.profiles import Profile
from trtsurgeon.engine.session import Session
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import atomic_write


@dataclass(frozen=True)
class BuildRequest:
    model: Path
    engine: Path
    name: str = ""
    profiles: dict[str, Profile] = field(default_factory=dict)
    plugins: dict[str, int] = field(default_factory=dict)  # the layers to expect
    node_names: Collection[str] = ()
    half_tensors: Collection[str] = ()
    single_tensors: Collection[str] = ()
    workspace: int | None = None
    timing_cache: Path | None = None
    embed_plugins: bool = False
    optimization_level: int | None = None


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
    parser = trt.OnnxParser(network, session.logger)  # owns the weights until the build ends
    if not parser.parse_from_file(str(request.model)):
        reasons = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        raise _failure("parse", session.take_errors() or "\n".join(reasons), request)
    _confirm_plugins(network, request.plugins)
    network.name = request.name

    config = _configure(session, builder, request)
    rounded: list[str] = []
    if session.is_legacy and request.half_tensors:
        pin_layers(trt, network, config, request.single_tensors, request.half_tensors)
        config.algorithm_selector = _kept_alive = region_selector(trt, rounded)
    cache = _load_timing_cache(config, request.timing_cache)
    cache_complaint = session.take_errors()
    if "myelinCache" in cache_complaint:
        # 8.5 can refuse its graph compiler's part of a cache that it wrote. It then says that the
        # cache will not be used, and still takes every layer's time from it.
        cache_complaint = ""
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise _failure("build", session.take_errors(), request, rounded)
    with atomic_write(request.engine) as file:
        file.write(engine)
    if request.timing_cache is not None:
        if request.timing_cache.exists():  # another build may have added to it meanwhile
            cache.combine(config.create_timing_cache(request.timing_cache.read_bytes()), False)
        with atomic_write(request.timing_cache) as file:
            file.write(cache.serialize())
    warnings = [
        f"TensorRT {session.version} gives the fused layer {region} only half inputs and "
        "outputs, so any boxes and scores among them are rounded. Build without --fp16, or with "
        "TensorRT 10 or later."
        for region in dict.fromkeys(rounded)
    ]
    if cache is not None and cache_complaint:
        warnings.append(f"TensorRT did not use the timing cache. It said:\n{cache_complaint}")
    return warnings


def _confirm_plugins(network: Any, expected: dict[str, int]) -> None:
    kinds = Counter(network.get_layer(index).type.name for index in range(network.num_layers))
    found = kinds["PLUGIN_V2"] + kinds["PLUGIN_V3"]
    if found < sum(expected.values()):
        raise BadInput(
            f"The model has {sum(expected.values())} plugin nodes, but TensorRT made only {found} "
            "plugin layers. Run `trtsurgeon replace` on the original model again."
        )


def _configure(session: Session, builder: Any, request: BuildRequest) -> Any:
    trt = session.trt
    config = builder.create_builder_config()
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # it would keep 10 bits of each FP32 operand
    if request.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request.workspace)
    if session.is_legacy:
        # They load over a gigabyte of libraries, and later releases dropped them.
        unwanted = sum(
            1 << int(getattr(trt.TacticSource, name)) for name in ("CUBLAS", "CUBLAS_LT", "CUDNN")
        )
        config.set_tactic_sources(config.get_tactic_sources() & ~unwanted)
    if request.optimization_level is not None:
        if hasattr(config, "builder_optimization_level"):
            config.builder_optimization_level = request.optimization_level
        elif request.optimization_level <= 2:  # all that 8.5 has
            config.set_flag(trt.BuilderFlag.ENABLE_TACTIC_HEURISTIC)
    if request.embed_plugins:
        config.plugins_to_serialize = [str(library_path())]
    # TensorRT 8 wants one for any data-dependent output, even with no dynamic input.
    profile = builder.create_optimization_profile()
    for name, shapes in request.profiles.items():
        profile.set_shape(name, shapes.min, shapes.opt, shapes.max)
    if request.profiles or session.is_legacy:
        config.add_optimization_profile(profile)
    return config


def _load_timing_cache(config: Any, path: Path | None) -> Any:
    if path is None:
        return None
    cache = config.create_timing_cache(path.read_bytes() if path.exists() else b"")
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        raise BadInput(
            f"{path} is not a timing cache of this TensorRT and GPU. Delete it, or name another."
        )
    return cache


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
    if any(region in log for region in half_only):
        cure = (
            "This release can fuse it only with half inputs and outputs. Build without --fp16, for "
            "one fixed input shape, or with TensorRT 10 or later"
        )
    elif request.plugins:
        cure = "Export the model without that op, or try another TensorRT with --runtime"
    else:
        cure = "Run `trtsurgeon replace` on it first"
    details = "\n".join(line[:400] for line in log.splitlines()[-6:])
    return BadInput(f"TensorRT cannot {step} {place}. {cure}. TensorRT said:\n{details}")
