"""The colours, type and spacing of drawings, and putting their pieces together."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from sgg.console import printable
from sgg.drawing.fonts import font, runs

ZOOM = 2  # Pillow does not anti-alias, so figures are painted larger and reduced. Lengths are in painted pixels.
TEXT, TAG, LINE, SPACE = 42, 32, 5, 48
INK, EDGE, MISS, HIT = "#1f2430", "#667085", "#98a2b3", "#067647"
_LONGEST_LABEL = 28


def _width(text: str, size: int) -> float:
    return sum(own.getlength(piece) for piece, own in runs(text, size))


def write(pen: ImageDraw.ImageDraw, box: np.ndarray, text: str, colour: str, size: int) -> None:
    """In the middle of the box."""
    ascent, descent = font(size).getmetrics()
    x, baseline = (box[:2] + box[2:] + [-_width(text, size), ascent - descent]) / 2
    for piece, own in runs(text, size):
        pen.text((x, baseline), piece, colour, own, "ls")
        x += own.getlength(piece)


def short(text: str, longest: int = _LONGEST_LABEL) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def label_size(text: str, size: int = TEXT) -> np.ndarray:
    return np.ceil([_width(text, size) + 0.8 * size, 1.5 * size])


def heading(title: str | None, note: str) -> list[Image.Image]:
    styles = (title, round(1.3 * TEXT), INK), (note, TEXT, EDGE)
    lines = [paint_text(short(text, 80), size, colour) for text, size, colour in styles if text]
    return [join(lines, axis=1, gap=0)] if lines else []


def paint_text(text: str, size: int, colour: str) -> Image.Image:
    canvas = Image.new("RGB", (int(_width(text, size)) + 2, round(1.3 * size)), "white")
    write(ImageDraw.Draw(canvas), np.array([0, 0, *canvas.size]), text, colour, size)
    return canvas


def join(parts: list[Image.Image], axis: int, gap: int = SPACE, centred: bool = False) -> Image.Image:
    """Side by side on axis 0, one under another on axis 1."""
    sizes = np.array([part.size for part in parts])
    corners = (sizes.max(axis=0) - sizes) // 2 * centred
    steps = sizes[:, axis] + gap * (2 - axis)
    corners[:, axis] = steps.cumsum() - steps
    canvas = Image.new("RGB", (corners + sizes).max(axis=0).tolist(), "white")
    for part, corner in zip(parts, corners.tolist(), strict=True):
        canvas.paste(part, corner)
    return canvas


def finish(figure: Image.Image) -> Image.Image:
    return ImageOps.expand(figure, SPACE, "white").reduce(ZOOM)


def is_drawing(path: Path) -> bool:
    """Whether a file is as `finish` left it. An editor that saved it would have added its own chunks."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            ink = ImageOps.invert(image).getbbox() if image.mode == "RGB" and not image.info else None
            return bool(ink and min(*ink[:2], image.width - ink[2], image.height - ink[3]) >= SPACE // ZOOM - 1)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False
