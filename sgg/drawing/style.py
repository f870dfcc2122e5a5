"""The colours, type and spacing of drawings, and putting their pieces together."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

ZOOM = 2  # Pillow does not anti-alias, so figures are painted larger and reduced. Lengths are in painted pixels.
TEXT, TAG, LINE, SPACE = 42, 32, 5, 48
INK, EDGE, MISS, HIT = "#1f2430", "#667085", "#98a2b3", "#067647"
_LONGEST_LABEL = 28


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, which is the same on every machine."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def short(text: str, longest: int = _LONGEST_LABEL) -> str:
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def label_size(text: str, size: int = TEXT) -> np.ndarray:
    return np.ceil([font(size).getlength(text) + 0.8 * size, 1.5 * size])


def heading(title: str | None, note: str) -> list[Image.Image]:
    styles = (title, round(1.3 * TEXT), INK), (note, TEXT, EDGE)
    lines = [paint_text(short(text, 80), size, colour) for text, size, colour in styles if text]
    return [join(lines, axis=1, gap=0)] if lines else []


def paint_text(text: str, size: int, colour: str) -> Image.Image:
    canvas = Image.new("RGB", (int(font(size).getlength(text)) + 2, round(1.3 * size)), "white")
    ImageDraw.Draw(canvas).text((0, 0), text, colour, font(size))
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
