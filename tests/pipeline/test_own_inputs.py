import json
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from distributed import LocalCluster
from torchvision.models import detection

import sgg
from sgg.pipeline.detections import read_detections
from sgg.pipeline.networks.queries import QueryView
from sgg.structures.records import to_record, write_records
from tests.cache.extraction import photo_workspace
from tests.manual import blocks
from tests.own_inputs import BACKBONE, DETECTED, coco_of, trained, workspace_in, write


@pytest.fixture
def ready(tmp_path):
    return workspace_in(tmp_path, DETECTED | {"extract.backbone": None})


def bare(scenes, first):
    results = coco_of(scenes)["annotations"]
    return [
        own | {"image_id": own["image_id"] - 100, "category_id": own["category_id"] // 10 - 1 + first}
        for own in results
    ]


def test_ready_detections_train_with_no_photo_and_an_edit_redoes_one_image(ready):
    workspace, scenes = ready
    trained(workspace)
    assert sgg.evaluate(workspace).metrics["mAP@50"] == pytest.approx(100)
    edited = coco_of(scenes)
    edited["annotations"][0]["score"] = 0.5
    write(workspace.folder / "detections.json", edited)
    assert [sgg.extract(workspace).computed for _ in range(2)] == [1, 0]
    with pytest.raises(sgg.UserError, match="lam needs photos"):
        sgg.train(workspace.override({"train.modules": ["lam"]}))


def test_every_layout_gives_the_same_detections(ready, tmp_path):
    scenes, path = ready[1], tmp_path / "other.json"
    expected, names = read_detections("coco", tmp_path / "detections.json", [], scenes), ["c1", "c2", "c3", "c4"]
    np.testing.assert_allclose(
        expected[1][:, [0, 1, 2, 3, 5]], np.column_stack([scenes[1].boxes, scenes[1].labels]), rtol=1e-6
    )
    records = [to_record(scenes[image], scenes.vocabulary) for image in range(len(scenes))]
    for number, item in (pair for record in records for pair in enumerate(record["objects"])):
        item["score"] = 0.9 - number / 10
    write_records(path, records)
    found = [read_detections("scenes", path, [], scenes)]
    for first, classes in ((0, names), (1, names), (1, [None, *names])):
        write(path, bare(scenes, first))
        found.append(read_detections("coco", path, classes, scenes))
    for own in found:
        assert own.classes == expected.classes
        np.testing.assert_allclose(own.rows, expected.rows, rtol=1e-5)


def test_the_documented_merge_of_results_and_annotations_reads(ready, tmp_path):
    file = coco_of(ready[1])
    (
        write(tmp_path / "instances.json", file | {"annotations": []}),
        write(tmp_path / "results.bbox.json", file["annotations"]),
    )
    with chdir(tmp_path):
        exec(blocks("own-inputs.md", "python")[0], {})
    assert json.loads((tmp_path / "detections.json").read_text()) == file


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", lambda own: {"score": 100 * own["score"]}, "from 0 to 1"),
        ("annotations", lambda own: {"bbox": [value / 800 for value in own["bbox"]]}, "within 2 pixels"),
        (
            "annotations",
            lambda own: {"bbox": [*own["bbox"][:2], *np.add(own["bbox"][:2], own["bbox"][2:])]},
            "width, height",
        ),
        ("annotations", lambda own: {"category_id": 7}, "category_id 7"),
        ("annotations", lambda own: {"score": None}, "score"),
        ("images", lambda own: {"width": 400}, "400 x 600 there"),
        ("images", lambda own: {"file_name": f"x{own['id']}.jpg"}, "none of the dataset's images"),
    ],
)
def test_wrong_detections_are_refused_by_their_file_and_lose_nothing(ready, part, change, message):
    workspace, scenes = ready
    sgg.extract(workspace)
    file = coco_of(scenes)
    write(workspace.folder / "detections.json", file | {part: [own | change(own) for own in file[part]]})
    with pytest.raises(sgg.UserError, match=rf"detections\.json.*{message}"):
        sgg.extract(workspace)
    write(workspace.folder / "detections.json", file)
    assert sgg.extract(workspace).computed == 0


def test_a_bare_list_is_never_numbered_by_a_guess(ready, tmp_path):
    write(path := tmp_path / "bare.json", [own for own in bare(ready[1], 1) if own["category_id"] < 4])
    for names, message in (([], "extract.classes"), (["a", "b", "c", "d"], "from 0 or from 1")):
        with pytest.raises(sgg.UserError, match=message):
            read_detections("coco", path, names, ready[1])


def test_unmatched_images_are_counted(ready, capsys):
    file = coco_of(ready[1])
    file["images"][3]["file_name"] = "elsewhere.jpg"
    write(ready[0].folder / "detections.json", file)
    trained(ready[0])
    said = capsys.readouterr().err
    assert (
        "1 of its images are not in the dataset, such as elsewhere.jpg" in said
        and "no detection, such as 3.jpg" in said
    )


@pytest.fixture
def mapped(tmp_path):
    workspace, scenes = workspace_in(tmp_path, {"extract.backbone": "maps:maps", "extract.dtype": "float16"})
    (tmp_path / "maps").mkdir()
    maps = np.random.default_rng(0).normal(size=(len(scenes), 40, 2, 2)).astype(np.float32)
    safetensors.numpy.save_file({"any": maps[:1]}, tmp_path / "maps/0.jpg.safetensors")
    for image in range(1, len(scenes)):
        np.save(tmp_path / f"maps/{image}.npy", maps[image].repeat(image, 1).repeat(image, 2))
    return workspace, maps


def test_ready_maps_are_pooled_and_an_edit_redoes_one_image(mapped):
    workspace, maps = mapped
    run, dataset = trained(workspace), sgg.CachedDataset(workspace)
    for image in (0, 3):
        np.testing.assert_allclose(dataset[image]["scene"], maps[image].transpose(1, 2, 0).ravel(), atol=3e-3)
    graph = sgg.Predictor(run.folder)(
        "3.jpg", {"width": 80, "height": 60} | {"objects": []}, boxes=[[0, 0, 9, 9]] * 2, labels=["c1", "c2"]
    )
    assert len(graph["relations"]) == 2
    np.save(workspace.folder / "maps/3.npy", maps[4])
    assert sgg.extract(workspace).computed == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((2, 2, 40)), "channels, height"),
        (np.ones((9, 2, 2)), "9 channels"),
        (np.ones(40), "one array"),
        (np.full((40, 2, 2), np.nan), "not finite"),
    ],
)
def test_a_wrong_map_is_refused_by_its_file(mapped, values, message):
    np.save(mapped[0].folder / "maps/5.npy", values)
    with pytest.raises(sgg.UserError, match=rf"5\.npy.*{message}"):
        sgg.extract(mapped[0])


def test_a_users_backbone_is_named_by_its_code_and_runs_on_a_cluster(tmp_path):
    workspace, _ = workspace_in(tmp_path, DETECTED | {"extract.backbone": "patches:Patches"}, photos=True)
    run = trained(workspace)
    with pytest.raises(sgg.UserError, match="--code patches:Patches"):
        sgg.Predictor(run.folder)
    (tmp_path / "patches.py").write_text(BACKBONE + "# a comment")
    assert sgg.extract(workspace).computed == 0
    before = sgg.CachedDataset(workspace)[0]["roi"]
    (tmp_path / "patches.py").write_text(BACKBONE.replace("return self", "return -self"))
    with LocalCluster(
        n_workers=1, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        assert sgg.extract(workspace.override({"dask.scheduler": cluster.scheduler_address})).computed == 15
    torch.testing.assert_close(sgg.CachedDataset(workspace)[0]["roi"], -before)


def test_a_wrong_feature_map_is_refused_by_its_class(tmp_path):
    workspace, _ = workspace_in(tmp_path, {"extract.backbone": "patches:Patches"}, photos=True)
    (tmp_path / "patches.py").write_text(BACKBONE.replace("(images)", "(images).flatten(2)"))
    with pytest.raises(sgg.UserError, match=r"patches:Patches.feature_map gave \[1, 5, 48\]"):
        sgg.extract(workspace)


def test_the_documented_torchvision_detector_trains_and_predicts(tmp_path):
    code = blocks("own-inputs.md", "python")[1]
    own = {"detector": "my_detector:Torchvision", "backbone": None, "weights": "model.pth", "size": 64, "detections": 6}
    workspace, _ = workspace_in(tmp_path, DETECTED | {f"extract.{key}": own[key] for key in own}, photos=True)
    (tmp_path / "my_detector.py").write_text(code)
    torch.manual_seed(0)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
    model.roi_heads.box_predictor.cls_score.bias.data[1] = 5
    torch.save(model.state_dict(), tmp_path / "model.pth")
    run = trained(workspace)
    graph = sgg.Predictor(run.folder, code=[own["detector"]], detections=4)(tmp_path / "0.jpg")
    assert len(code.splitlines()) < 30 and run.info.store.shape.classes[2] == "person" and len(graph["objects"]) == 4


def test_class_names_for_a_detector_change_the_map_and_no_feature(tmp_path):
    sgg.extract(workspace := photo_workspace(tmp_path).override({"train.task": "sgcls"}))
    sgg.compute_stats(workspace)
    named = workspace.override({"extract.classes": ["c3", "c2", "c1"]})
    with pytest.raises(sgg.UserError, match="sgg stats"):
        sgg.train(named)
    assert sgg.compute_stats(named).class_map.tolist() == [0, 3, 2, 1]
    with pytest.raises(sgg.UserError, match="2 names, but the detector has 3"):
        sgg.compute_stats(workspace.override({"extract.classes": "a,b"}))


def test_two_classes_of_one_file_have_a_store_each(tmp_path):
    workspace, _ = workspace_in(tmp_path, {"extract.backbone": "patches:Patches"}, photos=True)
    (tmp_path / "patches.py").write_text(BACKBONE + "class Larger(Patches):\n    size = (64, 128)")
    assert sgg.extract(workspace).store != sgg.extract(workspace.override({"extract.backbone": "patches:Larger"})).store


def test_images_match_neither_across_folders_nor_by_shifted_ids(ready, tmp_path):
    scenes, path = ready[1], tmp_path / "detections.json"
    with pytest.raises(sgg.UserError, match="none of the dataset's images"):
        read_detections("coco", path, [], replace(scenes, names=np.char.add(b"b/", scenes.names)))
    write(path, [own | {"image_id": own["image_id"] + 1} for own in bare(scenes, 0)])
    with pytest.raises(sgg.UserError, match="counts its images from 1"):
        read_detections("coco", path, ["c1", "c2", "c3", "c4"], scenes)
    write(path, bare(scenes, 0))
    with pytest.raises(sgg.UserError, match="counts its images from 0"):
        read_detections("coco", path, ["c1", "c2", "c3", "c4"], scenes.take(np.arange(1, len(scenes))))


def test_a_given_box_takes_the_best_detection_on_it_and_not_the_nearest():
    found = torch.tensor([[0, 0, 10, 10, 0.002, 1], [0, 0, 10, 9, 0.95, 2]])
    _, logits = QueryView.of(None, [found], 3, None).describe(torch.tensor([[0.0, 0, 0, 10, 10]]))
    assert logits.softmax(1)[0, 2] == pytest.approx(0.95)
