"""Takes a YOLO and a video or a folder of photos, and draws what it finds.

    python samples/detect.py yolo11n-seg.onnx photos drawn
    python samples/detect.py yolo11n-pose.onnx street.mp4 drawn.mp4    # a video needs OpenCV

The engine is built beside the model on the first run, which takes a few minutes.
"""

from __future__ import annotations

import colorsys
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import trtsurgeon

LARGEST_FRAME = 4096  # on either side


def engine_for(model: Path) -> trtsurgeon.Engine:
    engine = model.with_suffix(".frames.engine")
    if not engine.exists() or engine.stat().st_mtime < model.stat().st_mtime:
        rewritten = trtsurgeon.replace(model, end_to_end=True).output
        trtsurgeon.build(
            rewritten,
            engine,
            fp16=True,
            opt_shapes={"frames": (1, 1080, 1920, 3)},
            max_shapes={"frames": (1, LARGEST_FRAME, LARGEST_FRAME, 3)},
        )
    return trtsurgeon.Engine(engine)


def outline(box: np.ndarray) -> list[tuple[float, float]]:
    if len(box) == 4:
        left, top, right, bottom = box
        return [(left, top), (right, top), (right, bottom), (left, bottom)]
    x, y, width, height, angle = box
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    turned = (corners.real * width + 1j * corners.imag * height) / 2 * np.exp(1j * angle)
    return [(x + corner.real, y + corner.imag) for corner in turned]


def draw(frame: np.ndarray, found: trtsurgeon.Detections) -> Image.Image:
    image = Image.fromarray(frame).copy()
    pen, unit = ImageDraw.Draw(image), max(max(image.size) // 400, 1)
    for row in reversed(range(len(found))):  # the best on top
        hue = found.classes[row] * 0.618 % 1
        colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, 1))
        if found.masks is not None:
            mask = Image.fromarray(found.masks[row] * np.uint8(110)).crop(found.mask_window)
            image.paste(colour, mask=mask.resize(image.size, Image.Resampling.BILINEAR))
        corners = outline(found.boxes[row])
        pen.line([*corners, corners[0]], colour, 2 * unit)
        for x, y, *visibility in () if found.keypoints is None else found.keypoints[row]:
            if min(visibility, default=1) >= 0.5:
                pen.ellipse([x - 3 * unit, y - 3 * unit, x + 3 * unit, y + 3 * unit], colour)
        label = f"{found.names[row] if found.names else found.classes[row]} {found.scores[row]:.2f}"
        pen.text(corners[0], label, font_size=12 * unit, stroke_width=unit, stroke_fill="black")
    return image


def draw_photos(engine: trtsurgeon.Engine, folder: Path, output: Path) -> None:
    output.mkdir(exist_ok=True)
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in (".jpg", ".jpeg", ".png", ".bmp", ".webp"):
            frame = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))
            (found,) = engine.detect(frame)
            draw(frame, found).save(output / file.name)
            print(f"{file.name}: {len(found)} found")


def draw_video(engine: trtsurgeon.Engine, video: Path, output: Path) -> None:
    import cv2

    reader = cv2.VideoCapture(str(video))
    if not reader.isOpened():
        sys.exit(f"OpenCV cannot read {video}.")
    size = [int(reader.get(side)) for side in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)]
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(str(output), codec, reader.get(cv2.CAP_PROP_FPS), size)
    if not writer.isOpened():
        sys.exit(f"OpenCV cannot write {output}. Name an .mp4 file.")
    while (frame := reader.read()[1]) is not None:
        frame = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)  # `--frames bgr` would spare this
        (found,) = engine.detect(frame)
        writer.write(cv2.cvtColor(np.asarray(draw(frame, found)), cv2.COLOR_RGB2BGR))
    writer.release()


def main(model: Path, source: Path, output: Path) -> None:
    if output.resolve() == source.resolve():
        sys.exit("Name another output, so that the source is kept.")
    (draw_photos if source.is_dir() else draw_video)(engine_for(model), source, output)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
