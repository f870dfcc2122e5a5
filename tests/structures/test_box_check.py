import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg.errors import UserError
from sgg.structures.box_check import CORNER_AND_SIZE, Compared, check_against, check_boxes
from sgg.structures.scenes import Scene

SIZE = np.array([640, 400])
SIDES = np.tile(SIZE, 2)


def corners(seed, count=200):
    rng = np.random.default_rng(seed)
    sides = rng.uniform(0.05, 0.8, (count, 2))
    low = rng.random((count, 2)) * (1 - sides)
    return np.hstack([low, low + sides]) * SIDES


def sized(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def centred(boxes):
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])


@pytest.mark.parametrize(
    ("write", "named"),
    [
        (sized, "[x, y, width, height] in pixels"),
        (centred, "[centre x, centre y, width, height] in pixels"),
        (lambda boxes: boxes[:, [1, 0, 3, 2]], "[y1, x1, y2, x2] in pixels"),
        (lambda boxes: boxes / SIDES, "[x1, y1, x2, y2] as fractions"),
        (lambda boxes: centred(boxes / SIDES), "[centre x, centre y, width, height] as fractions"),
        (lambda boxes: boxes / SIDES * 100, "in percent"),
        (lambda boxes: boxes / SIDES * 1000, "[x1, y1, x2, y2] on a scale of 0 to 1,000"),
        (lambda boxes: boxes * 3, "a resized photo"),
    ],
)
@given(seed=st.integers(0, 10**6))
def test_another_layout_or_scale_is_refused_by_its_name(write, named, seed):
    with pytest.raises(UserError, match=re.escape(named)):
        check_boxes(write(corners(seed)), SIZE, "here")


def test_corners_in_a_format_of_sizes_are_shown_as_they_were_written():
    written = np.array([[400, 300, 500, 390]] * 3)
    with pytest.raises(UserError, match=re.escape("[400, 300, 500, 390] (640 x 400); they look like [x1, y1, x2, y2]")):
        check_boxes(written + np.pad(written[:, :2], [(0, 0), (2, 0)]), SIZE, "here", layout=CORNER_AND_SIZE)


def test_a_scale_that_fits_inside_large_images_is_refused():
    check_boxes(corners(0) * 6, SIZE * 6, "here")
    with pytest.raises(UserError, match="0 to 1,000"):
        check_boxes(corners(0) / SIDES * 1000, SIZE * 6, "here")


@given(seed=st.integers(0, 10**6))
def test_slips_pass_in_annotations_but_not_from_a_detector(seed):
    boxes = corners(seed)
    boxes[:20, 2] += 300  # the hidden part of an object
    boxes[20:23] = boxes[20:23, [2, 3, 0, 1]]
    boxes[23:25] += 2000
    check_boxes(boxes, SIZE, "here")
    with pytest.raises(UserError):
        check_boxes(boxes, SIZE, "here", slips=False)


@given(seed=st.integers(0, 10**6))
def test_a_part_in_another_layout_and_small_boxes_a_little_off_are_refused(seed):
    for write, named in (lambda boxes: boxes / SIDES, "fractions"), (sized, "reversed"):
        with pytest.raises(UserError, match=named):
            check_boxes(np.vstack([corners(seed, 640), write(corners(seed + 1, 160))]), SIZE, "here")
    sides = (rng := np.random.default_rng(seed)).uniform(20, 90, (600, 2))
    centres = sides / 2 + rng.random((600, 2)) * (SIZE - sides)
    check_boxes(np.hstack([centres - sides / 2, centres + sides / 2]), SIZE, "here", layout=CORNER_AND_SIZE)
    with pytest.raises(UserError, match="centre x"):
        check_boxes(np.hstack([centres, centres + sides]), SIZE, "here", layout=CORNER_AND_SIZE)


@given(seed=st.integers(0, 10**6))
def test_an_images_own_edge_near_1000_is_not_taken_for_a_scale(seed):
    check_boxes(corners(seed, 24) / SIDES * [1000, 960, 1000, 960], np.array([1280, 960]), "here")
    with pytest.raises(UserError, match="0 to 1,000"):
        check_boxes(corners(seed, 2000) / SIDES * 1000, np.array([1200, 900]), "here")


@pytest.mark.parametrize(
    ("write", "named"),
    [(lambda own: own * 0.69, "resized photo"), (lambda own: own[:, [1, 0, 3, 2]], "y1, x1, y2, x2")],
)
def test_detections_that_fit_their_image_are_held_against_the_annotations(write, named):
    truths = [Scene("a.jpg", SIZE, corners(seed, 5), np.ones(5), np.empty((0, 3))) for seed in range(20)]
    check_against([Compared(own.boxes, own) for own in truths], "here")
    check_against([Compared(corners(99, 20), own) for own in truths], "here")  # a poor detector
    with pytest.raises(UserError, match=named):
        check_against([Compared(write(own.boxes), own) for own in truths], "here")
