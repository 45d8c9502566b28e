"""What each release of TensorRT can take."""

from __future__ import annotations

from dataclasses import replace

from trtsurgeon.lowering.target import Target
from trtsurgeon.runtime.machine import is_legacy, runtime_title
from trtsurgeon.tensorrt8.target import tensorrt8_target

# Where an Attention parses, it builds only if a fused half kernel fits it.
_SPELLED_OUT = frozenset({"Attention", "CenterCropPad", "Swish"})


def target_of(runtime: str, version: str) -> Target:
    title = runtime_title(runtime, version)
    release = tuple(int(part) for part in version.split(".")[:2])
    if runtime == "rtx":
        return Target(title, 24, _SPELLED_OUT, inner_data_dependence=release > (1, 7))
    if is_legacy(runtime, version):
        return tensorrt8_target(title, release)
    if release >= (10, 15):
        return Target(title, 24, _SPELLED_OUT)
    return Target(
        title,
        21,
        # 10.0 has opset 21's quantization, and reads its GroupNormalization as opset 18's.
        _SPELLED_OUT | {"GroupNormalization"},
        large_tensors=release >= (10, 11),
        slow_data_dependence=release < (10, 8),
        serial_cumulative_sums=release < (10, 8),
        scales_half_gemms=False,  # seen in 10.0 and 10.1, and harmless after
    )


# Where none is installed, `inspect` assumes the oldest that is in wide use.
ANY_TENSORRT = replace(target_of("tensorrt", "10.0"), title="TensorRT")
