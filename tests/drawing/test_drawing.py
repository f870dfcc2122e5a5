from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw

from sgg.drawing import graphs
from sgg.drawing.graphs import MAX_TRIPLES, draw_comparison, draw_graph
from sgg.files.images import load_image
from sgg.structures.records import read_records

PHOTO = Image.new("RGB", (400, 300), "grey")
LEFT, RIGHT, BELOW = [10, 10, 110, 110], [200, 10, 300, 110], [10, 150, 110, 250]


def record(objects, triples, **fields):
    return {
        "image": "a.jpg",
        "objects": [{"label": label, "box": box} for label, box in objects],
        "relations": [{"subject": s, "predicate": p, "object": o} for s, p, o in triples],
    } | fields


@pytest.fixture
def written(monkeypatch):
    """Each text that is drawn, with its canvas and its box there."""
    texts, draw = [], ImageDraw.ImageDraw.text

    def spy(pen, place, text, fill, font, anchor=None):
        texts.append((text, pen._image, pen.textbbox(place, text, font, anchor)))
        draw(pen, place, text, fill, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", spy)
    return texts


def words(written):
    return sorted(text for text, _, _ in written)


def assert_legible(written):
    for text, canvas, box in written:
        assert min(box) >= 0 and box[2] <= canvas.width and box[3] <= canvas.height, text
    for (first, canvas, a), (second, other, b) in combinations(written, 2):
        assert canvas is not other or a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (first, second)


def test_only_related_objects_are_drawn_and_namesakes_are_numbered(written):
    objects = [("man", LEFT), ("hat", LEFT), ("man", RIGHT), ("hat", BELOW)]
    draw_graph(PHOTO, record(objects, [(0, "near", 2), (2, "has", 3), (2, "has", 3)]), "Title")
    assert words(written) == ["Title", "has", "hat", "hat", "man 1", "man 1", "man 2", "man 2", "near"]


@pytest.mark.parametrize("objects", [2, 6, 12, 40])
def test_twenty_triples_on_one_spot_leave_every_label_readable(written, objects):
    ends = np.random.default_rng(objects).integers(0, objects, (20, 2)).tolist()
    triples = [(s, f"predicate {number}", o) for number, (s, o) in enumerate(ends)]
    drawing = draw_graph(PHOTO, record([("traffic light", LEFT)] * objects, triples))
    assert {predicate for _, predicate, _ in triples} <= set(words(written))
    assert max(drawing.size) < 2500
    assert_legible(written)


def test_real_annotations_leave_every_label_readable(written, test_data):
    for _, scene in list(read_records(test_data / "vg-photos" / "scenes.jsonl"))[:10]:
        draw_graph(load_image(test_data / "vg-photos" / scene["image"]), scene)
    assert_legible(written)


@pytest.mark.parametrize(("size", "mode"), [((1, 1), "L"), ((4000, 3), "RGBA"), ((3, 4000), "CMYK")])
def test_odd_photos_and_boxes_outside_them_are_drawn(written, size, mode):
    draw_graph(Image.new(mode, size), record([("a" * 500, [-5, -5, 9000, 9000]), ("b", [2, 2, 2, 2])], [(0, "on", 1)]))
    assert len(written) == 5
    assert_legible(written)


def test_an_empty_graph_says_so(written):
    draw_graph(PHOTO, {"image": "a.jpg", "objects": []})
    assert words(written) == ["no relations"]


def test_markup_stays_text(written):
    draw_graph(PHOTO, record([("$x$", LEFT), ("<b>", RIGHT)], [(0, r"$\bad{$", 1)]))
    assert set(words(written)) == {"$x$", "<b>", r"$\bad{$"}


def test_a_long_record_is_cut_and_says_so(written):
    draw_graph(PHOTO, record([("a", LEFT), ("b", RIGHT)], [(0, f"p{number}", 1) for number in range(1000)]))
    assert sum(text.startswith("p") for text in words(written)) == MAX_TRIPLES
    assert "The first 60 of 1,000 triples are drawn" in words(written)


def test_boxes_follow_a_photo_that_was_resized():
    graph = record([("man", LEFT), ("horse", RIGHT)], [(0, "riding", 1)], width=400, height=300)
    assert draw_graph(PHOTO.resize((800, 600)), graph).tobytes() == draw_graph(PHOTO, graph).tobytes()


@pytest.mark.parametrize("among_panels", [False, True])
def test_a_comparison_marks_hits_by_label_and_box_and_keeps_names(written, among_panels):
    truth = record([("man", LEFT), ("horse", RIGHT)], [(0, "riding", 1), (0, "on", 1), (1, "under", 0)])
    objects = [("horse", RIGHT), ("man", [10, 10, 110, 60]), ("man", [10, 10, 110, 59])]  # IoU 0.5 and 0.49
    method = record(objects, [(1, "riding", 0), (2, "on", 0), (1, "under", 0)])
    draw_comparison(PHOTO, ({"Annotation": truth} if among_panels else {}) | {"Method": method}, truth)
    assert [text for text in words(written) if "✓" in text] == ["✓ hits 1 of 3 annotated triples", "✓ riding"]
    assert [words(written).count(text) for text in ("Annotation", "horse", "man 1", "man 2")] == [1, 4, 4, 2]


def test_a_drawing_shows_each_triples_score_and_leaves_out_the_unbelieved():
    objects = [{"label": "man", "box": [0, 0, 9, 9], "score": 0.5}, {"label": "hat", "box": [2, 0, 6, 3], "score": 1}]
    relations = [
        {"subject": 0, "predicate": "wears", "object": 1, "score": 0.8},
        {"subject": 1, "predicate": "eats", "object": 0, "score": 4e-7},
    ]
    record, note = graphs._drawn({"image": "", "objects": objects, "relations": relations}, graphs.BELIEVED)
    assert [edge.text for edge in graphs._edges(record, None)] == ["wears 0.40"] and note == "1 under 0.01 left out"
