"""Looking at what sgg writes as its readers do: in a browser, and compiled."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest
from PIL import Image

from benchmarks.generated import SIZE
from sgg.datasets.prepared import load_prepared

HOSTILE = '=1+1 <script>document.title="run"</script> $x^$ & a_b|c'
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
needs_latex = pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdflatex")


def add_photos(workspace):
    """Of the small workspace's validation split."""
    (photos := load_prepared(workspace).image_folder).mkdir(exist_ok=True)
    for image in range(24, 32):
        Image.new("RGB", SIZE, "teal").save(photos / f"{image}.jpg")


@contextmanager
def opened(path):
    """The page, which loads nothing else, shows every picture, has no dead link, and fits 1,400 pixels."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, requests = browser.new_page(viewport={"width": 1400, "height": 900}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
        assert page.locator("html, .scroll").evaluate_all("all => all.every(own => own.scrollWidth <= own.clientWidth)")
        links = page.evaluate("[...document.links].map(own => decodeURI(own.getAttribute('href')))")
        assert links and all((path.parent / link).is_file() for link in links)
        yield page
        browser.close()


def compiled(folder, *files):
    """The text of a two-column paper with these files in it. Nothing may reach beyond its column or its page."""
    inputs = "".join(rf"\input{{{file}}}" for file in files)
    preamble = r"\documentclass[twocolumn]{article}\usepackage[margin=0.8in]{geometry}\usepackage{booktabs,graphicx}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}Text.{inputs}\end{{document}}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=folder, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0 and "Overfull" not in log and "too large" not in log, log[-3000:]
    return subprocess.run(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, capture_output=True, text=True).stdout
