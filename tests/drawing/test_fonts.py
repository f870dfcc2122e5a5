import io
from functools import cache

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from sgg.console import say
from sgg.drawing import fonts
from sgg.drawing.style import paint_text


@pytest.fixture
def installed(monkeypatch):
    """The machine's fonts, which start as none."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    monkeypatch.setattr(fonts, "_say_once", cache(say))
    for name in "_installed", "_file_with":
        monkeypatch.setattr(fonts, name, cache(getattr(fonts, name).__wrapped__))
    return paths


def write_font(path):
    """Its one character, 杯, is a solid block."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in (0, 800), (1000, 800), (1000, 0):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "cup"])
    builder.setupCharacterMap({ord("杯"): "cup"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cup": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "cup": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Blocks", "styleName": "Regular", "psName": "Blocks"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def ink(image):
    return (np.asarray(image)[..., 0] < 128).sum()


def chart(text):
    with fonts.chart_fonts([text]):
        figure = Figure(figsize=(1, 1), dpi=72)
        figure.text(0.1, 0.1, text, size=40)
        figure.savefig(file := io.BytesIO(), format="rgba")
    return np.frombuffer(file.getvalue(), np.uint8).reshape(-1, 4)


def test_each_character_is_drawn_with_an_installed_font_that_has_it(installed, tmp_path, capsys):
    (tmp_path / "broken.ttf").write_text("no font")
    installed += [str(tmp_path / "broken.ttf"), write_font(tmp_path / "blocks.ttf")]
    block = 40 * 32
    assert ink(paint_text("✓杯", 40, "black")) - ink(paint_text("✓", 40, "black")) == pytest.approx(block, rel=0.1)
    assert ink(chart("杯")) == pytest.approx(block, rel=0.1)
    assert not capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_one_line_names_the_font_that_is_missing(installed, capsys):
    paint_text("杯子 カップ", 40, "black")
    chart("桌子")
    [line] = capsys.readouterr().err.splitlines()
    assert "install Noto Sans CJK" in line
