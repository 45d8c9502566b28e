"""What only TensorRT 8 needs. The changes to the graph are in lowering/tensorrt8."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.build_settings import BuildSettings

REGION = "{ForeignNode["
_SUMMARY = "Engine Layer Information:"
_TYPE_IN_SUMMARY = re.compile(r" \((\w+)\[")  # as in "boxes (Float[1,300,4])"
_FORMATS = "Autotuning format combination:"  # then each runner that is timed in those
_TIMED_REGION = re.compile(r"Timing Runner: (\{ForeignNode\[.*\]\})")
_CONTROL_FLOW = ("TRIP_LIMIT", "ITERATOR", "RECURRENCE", "CONDITION", "ASSERTION")
_TRANSFORMER_LAYERS = ("MATRIX_MULTIPLY", "EINSUM", "NORMALIZATION")
HALF_ONLY_CURE = (
    "This release can fuse it only with half inputs and outputs. Build without --fp16, for one "
    "fixed input shape, or with TensorRT 10 or later."
)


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


def can_select(config: Any) -> bool:
    """At level 0 it times no kernel, and a selector is offered none, which fails the build."""
    return bool(getattr(config, "builder_optimization_level", None) != 0)


def allow_selection(config: Any) -> list[str]:
    """Returns what to tell the user."""
    if can_select(config):
        return []
    config.builder_optimization_level = 1
    return [
        "At --optimization-level 0, TensorRT 8 rounded boxes or scores to half between its fused "
        "layers, so the engine was built at level 1."
    ]


def rounding_refusal(version: str, region: str) -> BadInput:
    return BadInput.of(
        f"TensorRT {version} would round boxes and scores in the fused layer {region}.",
        HALF_ONLY_CURE,
    )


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


@dataclass
class RegionBorders:
    """Gives FP32 inputs and outputs to each region that its graph compiler fuses.

    All floats at a region's border have one type, whatever is pinned, so half would round the boxes
    and scores among them. A region that begins or ends with a node of `half_regions` has none among
    them, unless it has more borders than is noted there.
    """

    half_regions: Mapping[str, int]
    rounded: list[str] = field(default_factory=list)  # the regions that left no such choice
    summary: str = ""  # the builder's list of the engine's layers
    formats: str = ""  # those that it is timing
    offers: dict[str, list[str]] = field(default_factory=dict)  # the formats, by region

    def hear(self, message: str) -> None:
        if message.startswith(_SUMMARY):
            self.summary += message
        elif _FORMATS in message:
            self.formats = message
        elif timed := _TIMED_REGION.search(message):
            self.offers.setdefault(timed[1], []).append(self.formats)

    def half_only(self) -> list[str]:
        """A region that compiles in no format never reaches the selector, but is in the log."""
        logged = (name for name, each in self.offers.items() if all("Half(" in f for f in each))
        return [*self.rounded, *logged]

    def were_kept(self) -> bool:
        """Whether a build with no selector came out so. A log that cannot be read shows nothing."""
        layers = [entry.partition("): ")[2] for entry in self.summary.split("\nLayer(")[1:]]
        for region in (layer for layer in layers if layer.startswith(REGION)):
            name, _, ends = region.partition(", Tactic: ")
            types = _TYPE_IN_SUMMARY.findall(ends)
            if not types or ("Half" in types and not self._may_be_half(name, len(types))):
                return False
        return bool(layers)

    def are_exact(self) -> bool:
        """Whether a build with the selector came out so."""
        return not self.rounded or self.were_kept()

    def selector(self, trt: Any) -> Any:
        self.summary = ""  # of an earlier try

        def select(_: Any, layer: Any, choices: list[Any]) -> list[int]:
            places, borders = list(range(len(choices))), layer.num_inputs + layer.num_outputs
            if not layer.name.startswith(REGION) or self._may_be_half(layer.name, borders):
                return places
            exact = [
                place
                for place, choice in enumerate(choices)
                if all(choice.get_algorithm_io_info(i).dtype != trt.float16 for i in range(borders))
            ]
            if places and not exact:
                self.rounded.append(layer.name)
            return exact or places

        methods = {"select_algorithms": select, "report_algorithms": lambda *_: None}
        return type("Selector", (trt.IAlgorithmSelector,), methods)()

    def _may_be_half(self, region: str, borders: int) -> bool:
        ends = re.split(r"\.\.\.| \+ ", region.removeprefix(REGION).removesuffix("]}"))
        return borders <= max(self.half_regions.get(end, 0) for end in ends)
