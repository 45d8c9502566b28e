"""For each attribute of other vendors' nodes, a model, its input and what its contract gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from tests.support import contracts
from tests.support.foreign import FLOAT, INT, vendor_model
from tests.support.graphs import EXPORTS


@dataclass(frozen=True)
class Example:
    op: str
    arrays: dict
    attrs: dict
    contract: Callable
    types: tuple = (FLOAT,)
    stored: tuple = ()  # the arrays that are weights
    opset: int = 11

    @property
    def feed(self):
        return {k: v for k, v in self.arrays.items() if k not in self.stored and v is not None}

    def model(self):
        outputs = {f"y{i}": kind for i, kind in enumerate(self.types)}
        model = vendor_model(self.op.split(".")[-1], self.feed, outputs, **self.attrs)
        (node,), model.opset_import[0].version = model.graph.node, self.opset
        node.input[:] = [name * (array is not None) for name, array in self.arrays.items()]
        if domain := self.op.rpartition(".")[0]:
            node.domain = domain
            model.opset_import.append(helper.make_opsetid(domain, 1))
        weights = (name for name in self.stored if self.arrays.get(name) is not None)
        model.graph.initializer.extend(numpy_helper.from_array(self.arrays[n], n) for n in weights)
        return model

    def expected(self):
        results = self.contract(*self.arrays.values(), self.attrs)
        return {f"y{i}": array for i, array in enumerate(results[: len(self.types)])}


def side_by_side(examples):
    """One model, and so one engine, for all. Tensors are named "example/tensor"."""
    model, feed = onnx.ModelProto(ir_version=9), {}
    opsets = {}
    for name, example in examples.items():
        part = example.model()
        model.graph.MergeFrom(compose.add_prefix_graph(part.graph, f"{name}/"))
        opsets |= {entry.domain: entry.version for entry in part.opset_import}
        feed |= {f"{name}/{key}": array for key, array in example.feed.items()}
    opsets[""] = max(example.opset for example in examples.values())
    model.opset_import.extend(map(helper.make_opsetid, opsets, opsets.values()))
    return model, feed


def uniform(low, high, *shape):
    rng = np.random.default_rng([*shape, int(abs(high) * 100)])
    return rng.uniform(low, high, shape).astype(np.float32)


def corners(*shape, canvas=60, longest=50):
    low = uniform(-5, canvas, *shape, 2)
    return np.concatenate([low, low + uniform(4, longest, *shape, 2)], -1)


def batched_nms(sets=1, indices=True, **attrs):
    boxes = corners(2, 40, sets) / 80
    boxes[:, ::9] = boxes[:, ::9][..., [2, 1, 0, 3]]
    usual = {"num_classes": 3, "topk": 5000, "keep_topk": 45, "return_index": int(indices)}
    usual |= {"score_threshold": 0.5, "iou_threshold": 0.3}
    arrays = {"boxes": boxes, "scores": uniform(0, 1, 2, 40, 3)}
    types = (FLOAT, INT, INT)[: 2 + indices]
    return Example("mmdeploy.TRTBatchedNMS", arrays, usual | attrs, contracts.batched_nms, types)


def batched_rotated_nms(sets=1, **attrs):
    upright = batched_nms(sets, indices=False, **attrs)
    centres, sides = uniform(0, 1.2, 2, 40, sets, 2), uniform(0.1, 0.9, 2, 40, sets, 2)
    boxes = np.concatenate([centres, sides, uniform(-2, 2, 2, 40, sets, 1)], -1)
    arrays = upright.arrays | {"boxes": boxes}
    return replace(upright, op="mmdeploy.TRTBatchedRotatedNMS", arrays=arrays)


def instance_norm(**attrs):
    arrays = {"x": uniform(0, 0.1, 2, 3, 9), "scale": uniform(1, 2, 3), "shift": uniform(0, 1, 3)}
    op, stored = "mmdeploy.TRTInstanceNormalization", ("scale", "shift")
    return Example(op, arrays, attrs, contracts.instance_norm, stored=stored)


def grid_priors():
    arrays = {"anchors": corners(3), "rows": np.zeros(2, int), "columns": np.zeros(5, int)}
    attrs = {"stride_h": 8, "stride_w": 16}
    return Example("mmdeploy.GridPriorsTRT", arrays, attrs, contracts.grid_priors)


def attention(joins_heads=False, starts=(0, 24)):
    def contract(*arguments):
        (result,) = contracts.deformable_attention(*arguments)
        return [result.reshape(2, 5, -1) if joins_heads else result]

    arrays = {
        "values": uniform(-1, 1, 2, 30, 3, 8),
        "sizes": np.int64([[4, 6], [2, 3]]),
        "starts": np.int64(starts),
        "locations": uniform(-0.2, 1.2, 2, 5, 3, 2, 4, 2),
        "weights": uniform(0, 0.3, 2, 5, 3, 2, 4),
    }
    op = "mmdeploy.MMCVMultiScaleDeformableAttention"
    op = op if joins_heads else "nvidia.MultiscaleDeformableAttnPlugin_TRT"
    return Example(op, arrays, {}, contract, stored=("sizes", "starts"), opset=13)


def gather_top_k(shape, depth, dtype=np.int64):
    def contract(data, indices, _):
        spread = indices.reshape(indices.shape + (1,) * (data.ndim - depth))
        return [np.take_along_axis(data, spread, depth - 1)]

    indices = uniform(0, shape[depth - 1], *shape[: depth - 1], 4).astype(dtype)
    arrays = {"data": uniform(-1, 1, *shape), "indices": indices}
    return Example("mmdeploy.GatherTopk", arrays, {}, contract)


def mmcv_rois():
    """Also one that is empty, one under a pixel, one flipped, and some on levels' boundaries."""
    odd = [[9, 9, 9, 9], [5, 6, 5.5, 7], [30, 9, 20, 40], [3, 3, 19, 19], [1, 2, 17, 66]]
    boxes = np.concatenate([corners(7, longest=70), odd])
    return np.column_stack([np.arange(len(boxes)) % 2, boxes]).astype(np.float32)


def mmcv_roi_align(**attrs):
    arrays = {"x": uniform(-1, 1, 2, 3, 20, 24), "rois": mmcv_rois()}
    usual = {"mode": "avg", "output_height": 2, "output_width": 3, "spatial_scale": 0.25}
    return Example("mmcv.MMCVRoiAlign", arrays, usual | attrs, contracts.mmcv_roi_align)


def multi_level(**attrs):
    maps = {f"p{n}": uniform(-1, 1, 2, 8, 80 // n, 96 // n) for n in (4, 8, 16)}
    usual = {"output_height": 2, "output_width": 3, "featmap_strides": [4.0, 8.0, 16.0]}
    usual |= {"finest_scale": 8, "pool_mode": 1}
    arrays, contract = {"rois": mmcv_rois(), **maps}, contracts.multi_level_roi_align
    return Example("mmdeploy.MMCVMultiLevelRoiAlign", arrays, usual | attrs, contract)


def grid_sampler(opset=11, **attrs):
    arrays = {"x": uniform(-1, 1, 2, 3, 5, 7), "grid": uniform(-1.6, 1.6, 2, 4, 6, 2)}
    return Example("mmdeploy.grid_sampler", arrays, attrs, contracts.grid_sampler, opset=opset)


def pyramid(size=(256, 256), **attrs):
    """Most boxes are on a level's boundary or one float beside it; some are empty or flipped."""
    attrs = {"image_size": size, "pooled_size": 3, "fpn_scale": 64} | attrs
    sides = np.float32([attrs["fpn_scale"] * k for k in (0.5, 1, 2)])
    sides -= attrs.get("roi_coords_plusone", 0)
    ends = np.concatenate([sides, np.nextafter(sides, 0), np.nextafter(sides, 999)])
    boxes = [[0, 0, end, side] for end, side in zip(ends, np.tile(sides, 3), strict=True)]
    boxes += [[x, 2 * x, x + side, 2 * x + side] for x in (1, 7, 10, 23) for side in sides]
    boxes += [[0, 0, 0, 0], [50, 20, 50, 90], [90, 80, 10, 30], [900, 10, 990, 900]]
    rois = np.float32(np.concatenate([boxes, corners(7, canvas=200, longest=200)]))
    if not attrs.get("roi_coords_absolute", 1) or attrs.get("legacy"):
        rois /= np.float32(size[::-1] * 2)
    maps = {f"p{n}": uniform(-1, 1, 2, 8, size[0] // n, size[1] // n) for n in (4, 8, 16, 32)}
    arrays = {"rois": rois.reshape(2, -1, 4), **maps}
    return Example("PyramidROIAlign_TRT", arrays, attrs, contracts.pyramid_roi_align)


def yolo_nms(rotated, sets=(), **attrs):
    usual = {"score_threshold": 0.6, "iou_threshold": 0.4, "max_output_boxes": 30}
    usual |= {"background_class": -1, "score_activation": 0, "box_coding": 0}
    boxes = corners(2, 25, *sets, canvas=30) + 6
    if rotated:
        boxes = np.concatenate([boxes, uniform(-1, 2, 2, 25, *sets, 1)], -1)
    arrays = {"boxes": boxes, "scores": uniform(0, 1, 2, 25, 3)}
    op = "TRT.EfficientRotatedNMS_TRT" if rotated else "TRT.EfficientIdxNMS_TRT"
    types = (INT, FLOAT, FLOAT, INT, INT)[: 5 - rotated]
    return Example(op, arrays, usual | attrs, contracts.efficient_nms, types)


def deform_conv(kernel=(3, 3), bias=True, mask=True, **attrs):
    pads = np.reshape(attrs.get("pads", (0,) * 4), (2, 2)).sum(0)
    reach = np.subtract(kernel, 1) * attrs.get("dilations", 1)
    windows = (pads + np.array([6, 7]) - reach - 1) // attrs.get("strides", 1) + 1
    taps = attrs.get("offset_group", 1) * np.prod(kernel)
    arrays = {
        "x": uniform(-1, 1, 2, 16, 6, 7),
        "weights": uniform(-0.3, 0.3, 8, 16 // attrs.get("group", 1), *kernel),
        "offsets": uniform(-3, 3, 2, 2 * taps, *windows),
        "bias": uniform(-1, 1, 8) if bias else None,
        "mask": uniform(0, 2, 2, taps, *windows) if mask else None,
    }
    stored = "weights", "bias"
    return Example("DeformConv", arrays, attrs, contracts.deform_conv, stored=stored, opset=19)


def mmcv_deform_conv(mask=True, bias=True, **attrs):
    names = {"stride": "strides", "dilation": "dilations", "padding": "pads"}
    names |= {"groups": "group", "deform_groups": "offset_group"}
    same = {names[k]: v * 2 if k == "padding" else v for k, v in attrs.items()}
    onnxs = deform_conv(mask=mask, bias=bias and mask, **same)
    order = ("x", "offsets", "mask", "weights", "bias")
    return replace(
        onnxs,
        op="mmcv.MMCVModulatedDeformConv2d" if mask else "mmcv.MMCVDeformConv2d",
        arrays={name: onnxs.arrays[name] for name in order if onnxs.arrays[name] is not None},
        attrs=attrs,
        contract=lambda *_: list(onnxs.expected().values()),
        opset=11,
    )


def by_torchvision():
    """Deformable convolutions, with the outputs that exports/make_deform_conv.py stored."""
    with np.load(EXPORTS / "deform_conv_torchvision.npz") as stored:
        return {
            name: replace(DEFORM_CONVS[name], contract=lambda *_, y=y: [y])
            for name, y in stored.items()
        }


def _named(stem, make, *variants):
    def spelled(variant):
        return "".join(f"-{k}={np.ravel(v)[0]}" for k, v in variant.items())

    return {stem + spelled(variant): make(**variant) for variant in ({}, *variants)}


_YOLO_VARIANTS = (
    *({"sets": (1,)}, {"sets": (3,)}, {"box_coding": 1}, {"background_class": 1}),
    *({"score_activation": 1}, {"class_agnostic": 1}, {"max_output_boxes": 4}),
    *({"score_threshold": 0.9}, {"iou_threshold": 0.15}),
)
PYRAMIDS = _named(
    "pyramid",
    pyramid,
    *({"pooled_size": 5}, {"fpn_scale": 40}, {"sampling_ratio": 2}, {"legacy": 1}),
    *({"roi_coords_absolute": 0}, {"roi_coords_swap": 1}, {"roi_coords_plusone": 1}),
    *({"roi_coords_transform": 1}, {"roi_coords_transform": 0}),
    {"roi_coords_transform": 0, "sampling_ratio": 2},
    {"roi_coords_transform": -1, "sampling_ratio": 1},
    {"size": (256, 512)},
    {"size": (256, 512), "roi_coords_plusone": 1, "roi_coords_swap": 1},
    # Here the rounding of the plugin's shares decides the level of a box on a boundary.
    {"size": (352, 352), "sampling_ratio": 2, "roi_coords_absolute": 0},
    {"size": (224, 352), "sampling_ratio": 2, "roi_coords_absolute": 0},
    {"size": (352, 352), "sampling_ratio": 2},
)
DEFORM_CONVS = _named(
    "deform",
    deform_conv,
    *({"kernel": (1, 2)}, {"bias": False}, {"mask": False}, {"group": 4}, {"offset_group": 2}),
    *({"strides": (2, 1)}, {"dilations": (1, 2)}, {"pads": (2, 0, 1, 3)}),
    {"group": 2, "offset_group": 4, "strides": (1, 2), "dilations": (2, 1), "pads": (1, 2, 1, 2)},
)
EXAMPLES = {
    **_named(
        "batched_nms",
        batched_nms,
        *({"sets": 3}, {"indices": False}, {"topk": 6, "keep_topk": 5}, {"topk": 6}, {"topk": -1}),
        *({"background_label_id": -1}, {"background_label_id": 2}, {"clip_boxes": 0}),
        *({"is_normalized": 1}, {"score_threshold": 0.9}, {"iou_threshold": 0.05}),
    ),
    **_named(
        "rotated_batched",
        batched_rotated_nms,
        *({"sets": 3}, {"topk": 6}, {"background_label_id": -1}, {"clip_boxes": 0}),
        *({"score_threshold": 0.9}, {"iou_threshold": 0.05}, {"keep_topk": 5}),
    ),
    **_named("instance_norm", instance_norm, {"epsilon": 0.01}),
    **_named("attention", attention, {"joins_heads": True}),
    "grid_priors": grid_priors(),
    "gather": gather_top_k((2, 9, 4), 2),
    "gather-no_batch": gather_top_k((9, 4), 1),
    "gather-numbers": gather_top_k((2, 9), 2, np.int32),
    "gather-two_batch_axes": gather_top_k((2, 3, 9, 2, 5), 3),
    **_named(
        "roi_align",
        mmcv_roi_align,
        *({"aligned": 0}, {"sampling_ratio": 2}, {"spatial_scale": 0.5}, {"output_height": 4}),
        {"mode": "max", "sampling_ratio": 3},
    ),
    **_named(
        "multi_level",
        multi_level,
        *({"aligned": 1}, {"aligned": 1, "sampling_ratio": 0}, {"sampling_ratio": 0}),
        *({"pool_mode": 0}, {"finest_scale": 16}, {"featmap_strides": [5.0, 7.0, 20.0, 32.0]}),
        *({"roi_scale_factor": 1.0}, {"roi_scale_factor": 1.7}),
        {"roi_scale_factor": 0.6, "aligned": 1, "pool_mode": 0},
    ),
    **_named(
        "grid",
        grid_sampler,
        *({"interpolation_mode": 1}, {"padding_mode": 1}, {"padding_mode": 2}, {"opset": 20}),
        *({"align_corners": 1}, {"align_corners": 1, "padding_mode": 2}),
    ),
    **_named("indexed", partial(yolo_nms, False), *_YOLO_VARIANTS),
    **_named("rotated", partial(yolo_nms, True), *_YOLO_VARIANTS),
    **_named(
        "mmcv_deform",
        mmcv_deform_conv,
        *({"bias": False}, {"mask": False}, {"groups": 2}, {"deform_groups": 4}),
        *({"stride": (2, 1)}, {"dilation": (1, 2)}, {"padding": (2, 1)}),
    ),
    **PYRAMIDS,
    **DEFORM_CONVS,
}
# One for each shape of graph that the rules write.
GROUPS = {
    "mmdeploy_nms": ("batched_nms", "batched_nms-sets=3", "batched_nms-topk=6", "gather"),
    "mmdeploy_rois": (
        *("roi_align", "roi_align-mode=max-sampling_ratio=3", "multi_level-aligned=1"),
        *("multi_level-roi_scale_factor=1.7", "grid"),
    ),
    "mmrotate": ("rotated_batched", "rotated_batched-sets=3", "rotated_batched-topk=6"),
    "attention": ("attention", "attention-joins_heads=True", "grid_priors"),
    "pyramid": ("pyramid", "pyramid-size=256", "pyramid-roi_coords_transform=0"),
    "tensorrt_yolo": ("indexed", "rotated", "rotated-box_coding=1"),
    "deform": ("mmcv_deform-padding=2", "deform-group=4", "deform-offset_group=2"),
}
FIELD_GRAPHS = ("mmdeploy_batched_nms", "mmdeploy_roi_ops", "pyramid_roi_align_trt", "deform_conv")


def group(name):
    return side_by_side({key: EXAMPLES[key] for key in GROUPS[name]})
