"""Fonts for text in any script: Matplotlib's own, and an installed one for each character that it lacks."""

import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont, features

from sgg.console import say

_DEFAULT = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
"""The same on every machine."""

_say_once = cache(say)
_face = cache(FT2Font)


@cache
def font(size: int, path: str = _DEFAULT) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


@cache
def _installed() -> list[str]:
    """Plain sans-serif faces come first. Matplotlib's own list would miss a font that was installed since."""
    from matplotlib.font_manager import findSystemFonts

    ranked = []
    for path in findSystemFonts():
        with suppress(OSError, RuntimeError):  # a file that is no font
            face = FT2Font(path)
            if face.scalable and "LastResort" not in face.postscript_name:  # that one has a square for everything
                ranked.append((face.style_name not in ("Regular", "Book"), "Sans" not in face.family_name, path))
    return [path for *_, path in sorted(ranked)]


@cache
def _file_with(character: str) -> str:
    if _face(_DEFAULT).get_char_index(ord(character)) or not character.isprintable():
        return _DEFAULT
    if found := next((path for path in _installed() if _face(path).get_char_index(ord(character))), None):
        return found
    script = unicodedata.name(character, "these").split()[0]
    east_asian = unicodedata.east_asian_width(character) == "W" and character.isalpha()
    name = "Noto Sans CJK" if east_asian else f"Noto Sans {script.title() if character.isalpha() else 'Symbols'}"
    if unicodedata.category(character)[0] != "M":  # a mark's letters are reported
        _say_once(f"No installed font has all the labels' characters, so some are drawn as squares; install {name}")
    return _DEFAULT


def runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """The text in pieces, each with a font that has its characters."""
    if any(unicodedata.bidirectional(character) in ("R", "AL") for character in text) and not features.check("raqm"):
        _say_once("This Pillow lacks Raqm, so right-to-left labels are drawn backwards; install one with Raqm")
    return [("".join(piece), font(size, path)) for path, piece in groupby(text, _file_with)]


@contextmanager
def chart_fonts(texts: Iterable[str]) -> Iterator[None]:
    """Within this block, Matplotlib's figures can show these texts. Make and save them there."""
    from matplotlib.font_manager import fontManager

    paths = dict.fromkeys([_DEFAULT, *map(_file_with, sorted(set("".join(texts))))])
    for path in paths.keys() - {entry.fname for entry in fontManager.ttflist}:
        fontManager.addfont(path)
    with matplotlib.rc_context({"font.family": [_face(path).family_name for path in paths]}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield
