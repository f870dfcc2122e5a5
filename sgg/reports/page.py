"""A self-contained page, with its charts embedded in it and written beside it as PDF."""

import base64
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image

from sgg.drawing.fonts import chart_fonts
from sgg.files.atomic import replacing
from sgg.files.ownership import claim

FIGURES = "figures"
GAIN, LOSS = "#2a7f62", "#c0504d"
_STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9, "pdf.fonttype": 42}


class Picture(NamedTuple):
    source: str
    """A data URL."""
    pdf: str | None = None
    caption: str = ""


@contextmanager
def chart_style(names: Iterable[str]) -> Iterator[None]:
    """Charts must be made and saved within it. Names stay text, and a PDF has fonts that publishers accept."""
    with matplotlib.rc_context(_STYLE), chart_fonts(names):
        yield


def new_chart(panels: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    """About as wide as a page's text."""
    figure = Figure(figsize=(8, height), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
        own.grid(color="#eeeeee")
        own.set_axisbelow(True)
    return figure, axes


def chart(figure: Figure, name: str, folder: Path | None) -> Picture:
    """It is also written into the `figures/` of `folder`, if one is given."""
    figure.savefig(file := io.BytesIO(), format="png", dpi=140)
    if folder is None:
        return Picture(_url(file, "png"))
    stem = re.sub(r"[^a-zA-Z0-9]+", "-", name).strip("-").lower()
    path = f"{FIGURES}/{stem:.60}.pdf"
    figure.set_layout_engine("none")  # it has been laid out
    claim(folder / path, lambda own: b"/Creator (sgg)" in own.read_bytes(), "move it")
    with replacing(folder / path) as temporary:
        figure.savefig(temporary, metadata={"Creator": "sgg", "CreationDate": None})
    return Picture(_url(file, "png"), path)


def linked_figures(page: Path) -> list[str]:
    """The PDFs that were written with this page."""
    return re.findall(rf'href="({FIGURES}/[\w-]+\.pdf)"', page.read_text("utf-8")) if page.exists() else []


def drawing(image: Image, caption: str = "") -> Picture:
    image.convert("RGB").save(file := io.BytesIO(), "jpeg", quality=88)
    return Picture(_url(file, "jpeg"), caption=caption)


def _url(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def render(template: Path, **values: Any) -> str:
    """The template extends `page.html.j2`, and imports from `parts.html.j2`."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    return jinja2.Environment(loader=loader, autoescape=True).get_template(template.name).render(**values)
