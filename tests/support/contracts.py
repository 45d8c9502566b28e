"""What other vendors' plugins compute, in plain loops."""

import math
from itertools import product

import numpy as np


def bilinear(planes, y, x):
    """A sample of [C, H, W], with zeros all around."""
    total = np.zeros(len(planes))
    for row, column in product(*((math.floor(at), math.floor(at) + 1) for at in (y, x))):
        if 0 <= row < planes.shape[1] and 0 <= column < planes.shape[2]:
            total += (1 - abs(y - row)) * (1 - abs(x - column)) * planes[:, row, column]
    return total


def clamped(planes, y, x):
    return bilinear(planes, *np.clip([y, x], 0, np.subtract(planes.shape[1:], 1)))


def iou(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    if sides.min() <= 0:
        return 0
    return sides.prod() / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - sides.prod())


def prob_iou(a, b):
    """Of two boxes as corners and an angle."""

    def covariance(box):
        cos, sin = math.cos(box[4]), math.sin(box[4])
        turn = np.array([[cos, -sin], [sin, cos]])
        return turn @ np.diag((box[2:4] - box[:2]) ** 2 / 12) @ turn.T

    p, q = covariance(a), covariance(b)
    apart, joint, det = (a[:2] + a[2:4] - b[:2] - b[2:4]) / 2, (p + q) / 2, np.linalg.det
    distance = apart @ np.linalg.solve(joint, apart) / 8
    distance += math.log(det(joint) / math.sqrt(det(p) * det(q))) / 2
    return 1 - math.sqrt(max(1 - math.exp(-distance), 0))


def polygon_iou(a, b):
    """Of two boxes as centre, size and angle. One is cut by each edge of the other."""

    def outline(x, y, width, height, angle):
        signs = (1, 1), (-1, 1), (-1, -1), (1, -1)
        turn = complex(math.cos(angle), math.sin(angle)) / 2
        return [complex(x, y) + complex(u * width, v * height) * turn for u, v in signs]

    def edges(points):
        return zip(points, points[1:] + points[:1], strict=True)

    def cross(p, q):
        return (p.conjugate() * q).imag

    a, b = list(map(float, a)), list(map(float, b))
    if not all(map(math.isfinite, a + b)) or min(*a[2:4], *b[2:4]) <= 0:
        return 0
    shared = outline(*a)
    for start, end in edges(outline(*b)):
        points, shared = shared, []
        for p, q in edges(points):
            here, there = cross(end - start, p - start), cross(end - start, q - start)
            shared += [p] if here >= 0 else []
            shared += [p + (q - p) * here / (here - there)] if here * there < 0 else []
    area = sum(cross(p - shared[0], q - shared[0]) for p, q in edges(shared)) / 2
    return area / (a[2] * a[3] + b[2] * b[3] - area)


def greedy(candidates, clash):
    """Of (score, class, index, box), best first."""
    kept = []
    for candidate in sorted(candidates, key=lambda c: -c[0]):
        if not any(clash(candidate, better) for better in kept):
            kept.append(candidate)
    return kept


def batched_nms(boxes, scores, a):
    keep, (images, count, classes) = a["keep_topk"], scores.shape
    rows = np.zeros((images, keep, boxes.shape[-1] + 1), np.float32)
    overlap = polygon_iou if boxes.shape[-1] == 5 else iou
    labels, indices = np.full((2, images, keep), -1, np.int32)
    for image in range(images):
        found = []
        for label in set(range(classes)) - {a.get("background_label_id", 0)}:
            own, column = label % boxes.shape[2], scores[image, :, label]
            best = np.argsort(-column)[: a["topk"] if a["topk"] > 0 else None]
            candidates = [
                (column[i], label, own * count + i, boxes[image, i, own])
                for i in best
                if column[i] > np.float32(a["score_threshold"])
            ]
            found += greedy(candidates, lambda p, q: overlap(p[3], q[3]) > a["iou_threshold"])
        for row, (score, label, index, box) in enumerate(greedy(found, lambda *_: False)[:keep]):
            rows[image, row] = *(box.clip(0, 1) if a.get("clip_boxes", 1) else box), score
            labels[image, row], indices[image, row] = label, index
    return [rows, labels, indices]


def instance_norm(x, scale, shift, a):
    centred = x - x.mean(2, keepdims=True)
    deviations = np.sqrt(x.var(2, keepdims=True) + np.float32(a.get("epsilon", 1e-5)))
    return [centred / deviations * scale[:, None] + shift[:, None]]


def grid_priors(anchors, rows, columns, a):
    cells = product(np.arange(len(rows)) * a["stride_h"], np.arange(len(columns)) * a["stride_w"])
    return [np.float32([anchor + np.array([x, y, x, y]) for y, x in cells for anchor in anchors])]


def deformable_attention(values, sizes, starts, locations, weights, _):
    result = np.zeros((*weights.shape[:3], values.shape[3]), np.float32)
    for at in np.ndindex(*weights.shape):
        (image, _, head, level, _), (x, y) = at, locations[at]
        height, width = sizes[level]
        cells = values[image, starts[level] : starts[level] + height * width, head]
        planes = cells.T.reshape(-1, height, width)
        result[at[:3]] += weights[at] * bilinear(planes, y * height - 0.5, x * width - 0.5)
    return [result]


def efficient_nms(boxes, scores, a):
    """With indices, and rotated if the boxes have five numbers."""
    keep, images = a["max_output_boxes"], len(scores)
    boxes = boxes.reshape(*scores.shape[:2], -1, boxes.shape[-1])
    if a["box_coding"]:
        centres, sides, angles = np.split(boxes, [2, 4], -1)
        boxes = np.concatenate([centres - sides / 2, centres + sides / 2, angles], -1)
    scores = 1 / (1 + np.exp(-scores)) if a["score_activation"] else scores
    overlap = prob_iou if boxes.shape[-1] == 5 else iou

    def clash(p, q):
        compete = a.get("class_agnostic") or p[1] == q[1]
        return compete and overlap(p[3], q[3]) >= a["iou_threshold"]

    counts, rows = np.zeros((images, 1), np.int32), np.zeros((images, keep, boxes.shape[-1]), "f4")
    best, (labels, indices) = np.zeros((images, keep), "f4"), np.zeros((2, images, keep), np.int32)
    for image in range(images):
        candidates = [
            (score, label, i, boxes[image, i, label % boxes.shape[2]])
            for (i, label), score in np.ndenumerate(scores[image])
            if score >= np.float32(a["score_threshold"]) and label != a["background_class"]
        ]
        for row, kept in enumerate(greedy(candidates, clash)[:keep]):
            best[image, row], labels[image, row], indices[image, row], rows[image, row] = kept
            counts[image] += 1
    return [counts, rows, best, labels, indices]


def mmcv_pool(planes, box, scale, size, ratio, aligned, takes_max, least=-math.inf):
    start, end = (box[::-1].astype(np.float64) * scale - aligned / 2).reshape(2, 2)[::-1]
    bins = np.maximum(end - start, least if aligned else 1) / size
    counts = [ratio or max(math.ceil(side), 0) for side in bins]
    pooled = np.zeros((len(planes), *size), np.float32)
    for cell in np.ndindex(*size):
        spots = (start + bins * (cell + np.add(i, 0.5) / counts) for i in np.ndindex(*counts))
        samples = [
            clamped(planes, *at) * ((at >= -1) & (at <= planes.shape[1:])).all() for at in spots
        ]
        if samples:
            pooled[:, cell[0], cell[1]] = (np.max if takes_max else np.mean)(samples, 0)
    return pooled


def mmcv_roi_align(x, rois, a):
    size = a.get("output_height", 7), a.get("output_width", 7)
    settings = a.get("spatial_scale", 1), size, a.get("sampling_ratio", 0), a.get("aligned", 1)
    return [np.array([mmcv_pool(x[int(r[0])], r[1:], *settings, a["mode"] == "max") for r in rois])]


def multi_level_roi_align(rois, *rest):
    *maps, a = rest
    size, factor = (a["output_height"], a["output_width"]), a.get("roi_scale_factor", -1)
    settings = size, a.get("sampling_ratio", 2), a.get("aligned", 0), not a.get("pool_mode", 0)
    pooled = []
    for image, box in zip(rois[:, 0].astype(int), rois[:, 1:], strict=True):
        sides = box[2:] - box[:2]
        level = math.log2(math.sqrt(max(sides.prod(), 0)) / a.get("finest_scale", 56) + 1e-6)
        level = min(max(math.floor(level), 0), len(maps) - 1)
        if factor > 0:
            centre, reach = (box[:2] + box[2:]) / 2, ((sides + 1) * factor - 1) / 2
            box = np.concatenate([centre - reach, centre + reach])
        scale = 1 / a["featmap_strides"][level]
        pooled.append(mmcv_pool(maps[level][image], box, scale, *settings, least=0))
    return [np.array(pooled)]


def pyramid_roi_align(rois, *rest):
    *maps, a = rest
    side, image = a["pooled_size"], np.float32(a["image_size"])
    scale = np.float32(a.get("fpn_scale", 224))
    first = np.sqrt(scale * scale / image.prod()) ** 2 / 4
    if a.get("legacy"):
        a = {"roi_coords_transform": -1, "roi_coords_swap": 1, "roi_coords_absolute": 0}
        a["sampling_ratio"], first = 1, 224**2 / 8 / 1024**2
    transform = a.get("roi_coords_transform", 2)
    pooled = np.zeros((*rois.shape[:2], maps[0].shape[1], side, side), np.float32)
    for place in np.ndindex(*rois.shape[:2]):
        corners = rois[place].reshape(2, 2)[:, :: 1 if a.get("roi_coords_swap") else -1]
        corners = corners * (1 / image) if a.get("roi_coords_absolute", 1) else corners
        low, high = np.sort(corners.clip(0, 1), 0)
        area = (high - low + a.get("roi_coords_plusone", 0) / image).prod()
        planes = maps[sum(area > first * 4**level for level in range(3))][place[0]]
        size = np.subtract(planes.shape[1:], int(transform == -1))
        bins = (high - low).astype(np.float64) * size / (side - (transform == -1))
        counts = [a.get("sampling_ratio", 0) or max(1, math.ceil(length)) for length in bins]
        start, within = low * size - 0.5 * (transform == 2), 0.5 * (transform > 0)
        for cell in np.ndindex(side, side):
            spots = (
                start + bins * (cell + np.add(i, within) / counts) for i in np.ndindex(*counts)
            )
            pooled[(*place, ..., *cell)] = np.mean([clamped(planes, *at) for at in spots], 0)
    return [pooled]


def grid_sampler(x, grid, a):
    size, aligned = np.array(x.shape[2:]), a.get("align_corners", 0)
    at = (grid[..., ::-1] + 1.0) / 2 * (size - aligned) - 0.5 * (1 - aligned)
    if a.get("padding_mode") == 2:
        first, span = -0.5 * (1 - aligned), size - aligned
        at = first + span - abs((at - first) % (2 * span) - span)
    at = at.clip(0, size - 1) if a.get("padding_mode") else at
    at = at.round() if a.get("interpolation_mode") else at
    samples = [bilinear(x[place[0]], *at[place]) for place in np.ndindex(*at.shape[:3])]
    return [np.float32(samples).reshape(*at.shape[:3], -1).transpose(0, 3, 1, 2)]


def deform_conv(x, weights, offsets, bias, mask, a):
    filters, depth, *kernel = weights.shape
    groups, offset_groups = a.get("group", 1), a.get("offset_group", 1)
    shape = len(x), offset_groups, *kernel
    shifts = offsets.reshape(*shape, 2, *offsets.shape[2:])
    factors = np.ones_like(shifts[:, :, :, :, 0]) if mask is None else mask
    factors = factors.reshape(*shape, *offsets.shape[2:])
    y = np.zeros((len(x), filters, *offsets.shape[2:]), np.float32)
    for image, row, column, i, j in np.ndindex(len(x), *offsets.shape[2:], *kernel):
        at = np.multiply((row, column), a.get("strides", 1)) - a.get("pads", (0, 0))[:2]
        at = at + np.multiply((i, j), a.get("dilations", 1))
        samples = [
            bilinear(planes, *(at + shifts[image, g, i, j, :, row, column]))
            * factors[image, g, i, j, row, column]
            for g, planes in enumerate(np.split(x[image], offset_groups))
        ]
        matrices = weights[:, :, i, j].reshape(groups, -1, depth)
        y[image, :, row, column] += (matrices @ np.reshape(samples, (groups, depth, 1))).ravel()
    return [y if bias is None else y + bias[:, None, None]]
