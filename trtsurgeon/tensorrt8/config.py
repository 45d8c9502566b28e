"""Setting up TensorRT 8's parser, builder and layers. It takes no types from the graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtsurgeon.runtime.build_settings import BuildSettings

_CONTROL_FLOW = ("TRIP_LIMIT", "ITERATOR", "RECURRENCE", "CONDITION", "ASSERTION")
_TRANSFORMER_LAYERS = ("MATRIX_MULTIPLY", "EINSUM", "NORMALIZATION")


@dataclass(frozen=True, kw_only=True)
class GraphFacts:
    """What its builder has to be told of the graph, by the names of tensors and nodes."""

    half_tensors: Collection[str] = ()
    single_tensors: Collection[str] = ()
    int8_tensors: Collection[str] = ()  # inside regions that run in INT8, whatever their type
    half_regions: Mapping[str, int] = field(default_factory=dict)  # as in lowering.Job
    has_products: bool = False  # of two computed tensors, as attention has
    byte_inputs: Collection[str] = ()  # as in lowering.Job

    def needs_pins(self, fp16: bool) -> bool:
        return bool(self.half_tensors or (self.int8_tensors and fp16))


def configure_parser(trt: Any, parser: Any) -> None:
    if hasattr(trt, "OnnxParserFlag"):  # otherwise that op goes to a plugin that needs cuDNN
        parser.set_flag(trt.OnnxParserFlag.NATIVE_INSTANCENORM)


def configure(trt: Any, builder: Any, config: Any, settings: BuildSettings) -> None:
    # They load over a gigabyte of libraries, and later releases dropped them.
    unwanted = sum(
        1 << int(getattr(trt.TacticSource, name)) for name in ("CUBLAS", "CUBLAS_LT", "CUDNN")
    )
    config.set_tactic_sources(config.get_tactic_sources() & ~unwanted)
    level = settings.optimization_level
    if level is not None and level <= 2 and not hasattr(config, "builder_optimization_level"):
        config.set_flag(trt.BuilderFlag.ENABLE_TACTIC_HEURISTIC)  # all that 8.5 has
    if not config.num_optimization_profiles:  # it wants one for any data-dependent output
        config.add_optimization_profile(builder.create_optimization_profile())


def configure_network(trt: Any, network: Any, config: Any, facts: GraphFacts, fp16: bool) -> None:
    allow_varying_images(trt, network, config, facts.has_products)
    pass_bytes(trt, network, config, facts.byte_inputs)
    if facts.int8_tensors:
        config.set_flag(trt.BuilderFlag.INT8)
    if facts.needs_pins(fp16):
        types = facts.single_tensors, facts.half_tensors, facts.int8_tensors
        pin_layers(trt, network, config, *types)


def allow_varying_images(trt: Any, network: Any, config: Any, has_products: bool) -> None:
    """8.6 hands a head of varying size to its graph compiler, which fails on those of torchvision.

    A transformer builds only with that compiler. Behind a letterbox, only the batch varies.
    """
    inputs = map(network.get_input, range(network.num_inputs))
    images = (tensor for tensor in inputs if tensor.dtype not in (trt.uint8, trt.int8))
    varies = any(-1 in tuple(tensor.shape)[2:] for tensor in images)
    if varies and not has_products:
        config.set_preview_feature(trt.PreviewFeature.FASTER_DYNAMIC_SHAPES_0805, False)


def pass_bytes(trt: Any, network: Any, config: Any, names: Collection[str]) -> None:
    """It takes an int8 input only as a quantized one. No other tensor has a range, so none is."""
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name in names:
            config.set_flag(trt.BuilderFlag.INT8)
            tensor.set_dynamic_range(-127.0, 127.0)


def is_false_alarm(complaint: str) -> bool:
    """8.5 can refuse its graph compiler's part of a timing cache that it wrote.

    It then says that the cache will not be used, and still takes every layer's time from it.
    """
    return "myelinCache" in complaint


def pin_layers(
    trt: Any,
    network: Any,
    config: Any,
    singles: Collection[str],
    halves: Collection[str],
    quantized: Collection[str],
) -> None:
    """Hold it to the graph's types. Left alone, it picks each precision itself."""
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    floats = (trt.float32, trt.float16)
    types = dict.fromkeys(singles, trt.float32) | dict.fromkeys(halves, trt.float16)
    free = set(quantized)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    # Its graph compiler fuses these with all around them, and fails on a region that has pins of
    # both types. With the FP32 pins alone it builds, and is free to take half for the rest.
    # Pinning just the products to half also builds, but gives wrong results.
    pins_halves = not any(layer.type.name in _TRANSFORMER_LAYERS for layer in layers)
    for layer in layers:
        if layer.type.name in _CONTROL_FLOW:
            continue
        inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
        read = [types.get(t.name, t.dtype) for t in inputs if t is not None and t.dtype in floats]
        is_cast = layer.type.name in ("IDENTITY", "CAST")
        result = layer.get_output(0).name
        is_helper = result not in types and not is_cast
        follows_int8 = any(t is not None and t.name in free for t in inputs)
        if result in free or (quantized and is_helper and (follows_int8 or not inputs)):
            free.add(result)  # a pin would take it out of INT8
            continue
        written = {}
        for index in range(layer.num_outputs):
            tensor = layer.get_output(index)
            if tensor.dtype in floats and not tensor.is_shape_tensor:
                # The parser's helper layers are not in the graph, and follow their input.
                usual = read[0] if read and not is_cast else tensor.dtype
                written[index] = types.setdefault(tensor.name, usual)
        precision = next(iter(written.values()), None)
        if precision is None and read and layer.type.name == "ELEMENTWISE":
            precision = read[0]
        # On a plugin a precision would bind every input, integers too, so its outputs decide.
        if precision is not None and not is_cast and layer.type.name not in ("PLUGIN_V2", "NMS"):
            if precision == trt.float16 and not pins_halves:
                continue
            layer.precision = precision
        for index, dtype in written.items():
            layer.set_output_type(index, dtype)
