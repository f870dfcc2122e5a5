import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import sgg
from benchmarks.generated import DETECTIONS, cached_workspace, random_scenes
from sgg.errors import UserError
from sgg.pipeline import plan
from tests.cache.extraction import IMAGES, cached, edit_scenes, files_under, index_of, paint_photo, photo_workspace
from tests.detectors import write_detector


@pytest.fixture
def fresh(tmp_path):
    return photo_workspace(tmp_path)


@pytest.fixture
def workspace(fresh):
    assert sgg.extract(fresh).computed == IMAGES
    return fresh


def stores(workspace):
    return files_under(workspace.folder / "cache" / "stores")


def test_a_corrected_label_computes_nothing_but_makes_the_priors_stale(workspace):
    sgg.compute_stats(workspace)
    before = stores(workspace)
    edit_scenes(workspace, lambda records: records[0]["objects"][0].update(label="corrected"))
    with pytest.raises(UserError, match="other annotations; run `sgg stats`"):
        sgg.train(workspace)
    assert sgg.extract(workspace).computed == 0 and stores(workspace) == before


def test_an_added_photo_or_a_moved_box_computes_only_that_image(workspace):
    paint_photo(workspace.folder / "new.jpg", seed=99)
    for edit in (
        lambda records: records.insert(0, records[0] | {"image": "new.jpg"}),
        lambda records: records[4]["objects"][0].update(box=[1, 2, 30, 40]),
    ):
        edit_scenes(workspace, edit)
        with pytest.raises(UserError, match="run `sgg extract`"):
            sgg.compute_stats(workspace)
        assert sgg.extract(workspace).computed == 1
    anew = workspace.override({"extract.cache": "elsewhere"})
    sgg.extract(anew)
    for mended, whole in zip(cached(workspace)[2:], cached(anew)[2:], strict=True):
        np.testing.assert_allclose(mended, whole, atol=1e-4)


def test_a_changed_photo_or_weight_file_is_noticed(workspace):
    sgg.compute_stats(workspace)
    paint_photo(workspace.folder / "3.jpg", seed=99)
    assert sgg.extract(workspace).computed == 1
    with pytest.raises(UserError, match="other features; run `sgg stats`"):
        sgg.train(workspace)
    before = cached(workspace)
    write_detector(workspace.folder / "detector", seed=1)
    assert sgg.extract(workspace).computed == IMAGES and cached(workspace) != before
    write_detector(workspace.folder / "detector", seed=0)
    assert sgg.extract(workspace).computed == 0 and cached(workspace) == before


def test_switching_a_setting_and_back_computes_nothing_again(workspace):
    other = workspace.override({"extract.grid": 3})
    with pytest.raises(UserError, match=r"run `sgg extract -S extract\.grid=3`"):
        sgg.train(other)
    assert [sgg.extract(own).computed for own in (other, workspace, other)] == [IMAGES, 0, 0]


def test_adding_detected_boxes_keeps_the_annotated_entries(workspace):
    before, both = index_of(workspace), workspace.override({"extract.boxes": ["detected"]})
    assert sgg.extract(both).computed == IMAGES
    after = index_of(both)
    assert after.digest == before.digest and (after.parts[after.part_of] == before.parts[before.part_of]).all()
    assert len(cached(both, "detected")[4]) == 6 * IMAGES
    assert sgg.extract(both.override({"extract.eval_pairs": 3})).computed == 4


@pytest.mark.parametrize("mistake", [{"extract.weights": "words.txt"}, {"extract.weights": "none.pth"}])
def test_a_wrong_setting_destroys_nothing(workspace, mistake):
    before = stores(workspace)
    with pytest.raises(UserError):
        sgg.extract(workspace.override(mistake))
    assert before.items() <= stores(workspace).items() and sgg.extract(workspace).computed == 0


def test_without_the_photos_extract_refuses_and_later_stages_work(workspace):
    for photo in workspace.folder.glob("*.jpg"):
        photo.unlink()
    with pytest.raises(UserError, match="12 of 12 photos are missing"):
        sgg.extract(workspace)
    shutil.rmtree(workspace.folder / "detector")
    sgg.compute_stats(workspace)
    sgg.train(workspace)
    assert sgg.evaluate(workspace).metrics["R@50"] > 0


def test_bad_photos_are_named_and_the_rest_are_cached(fresh, capsys):
    good = {path: path.read_bytes() for path in (fresh.folder / "0.jpg", fresh.folder / "7.jpg")}
    for path, data in good.items():
        path.write_bytes(data[: len(data) // 2])
    with pytest.raises(UserError, match=r"/0\.jpg.*2 of 12 photos failed"):
        sgg.extract(fresh)
    assert "/7.jpg" in capsys.readouterr().err
    for path, data in good.items():
        path.write_bytes(data)
    assert sgg.extract(fresh).computed == 2


def test_a_disk_that_is_too_small_is_refused_before_any_part_is_written(fresh, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match=r"need about .* has 1\.0 kB free"):
        sgg.extract(fresh)
    assert not any(stores(fresh).values())


@pytest.mark.parametrize(("boxes", "most"), [(["annotated"], 1.05), (["annotated", "detected"], 1.35)])
def test_the_estimate_is_close_to_the_size_on_disk(tmp_path, boxes, most):
    scenes = random_scenes((12, 3, 3))
    workspace = cached_workspace(tmp_path, scenes, DETECTIONS | {"extract.boxes": boxes})
    size, shape = sgg.extract(workspace).size, index_of(workspace).info.shape
    wanted = dict.fromkeys(boxes, np.ones(len(scenes), bool))
    assert 0.95 < plan.estimate_bytes(scenes, wanted, shape, workspace.settings.extract).sum() / size < most


def test_with_nothing_to_do_torch_is_not_imported(workspace):
    command = [sys.executable, "-X", "importtime", "-m", "sgg", "extract"]
    done = subprocess.run(command, cwd=workspace.folder, capture_output=True, text=True, check=True)
    assert "Computed 0 images and reused 12" in done.stdout
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert "numpy" in imported and not imported & {"torch", "detectron2", "transformers"}
