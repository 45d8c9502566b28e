"""What TensorRT 8.5 and 8.6 can take."""

from __future__ import annotations

from trtsurgeon.lowering.target import Target


def tensorrt8_target(title: str, release: tuple[int, ...]) -> Target:
    is_8_6 = release >= (8, 6)
    return Target(
        title,
        17,
        frozenset({"CastLike"} if is_8_6 else {"CastLike", "LayerNormalization"}),
        scatter_reductions=False,
        large_tensors=False,
        strongly_typed=False,
        plugin_size_tensors=False,
        embeds_plugins=is_8_6,
        aux_streams=is_8_6,
        computed_k=is_8_6,
    )
