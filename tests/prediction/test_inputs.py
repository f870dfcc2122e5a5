import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import sgg
from sgg.structures.records import to_record
from tests.manual import blocks
from tests.own_inputs import DETECTED, trained, workspace_in

CODE = ["patches:Patches"]
BOXES, LABELS = [[10, 20, 300, 400], [200, 100, 700, 500], [50, 300, 500, 590]], ["c2", "c1", "c4"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """`main` is on ready detections; the others are named for their tasks."""
    settings = DETECTED | {"extract.backbone": CODE[0], "train.epochs": 20}
    workspace, _ = workspace_in(tmp_path_factory.mktemp("inputs"), settings, photos=True)
    trained(workspace)
    for task in ("predcls", "sgcls"):
        sgg.train(workspace.override({"train.task": task}), task)
    return workspace


def predictor(workspace, name="predcls"):
    return sgg.Predictor(workspace.folder / "runs" / name, code=CODE)


def test_every_kind_of_image_gives_the_graph_of_its_file(workspace):
    image = Image.open(path := workspace.folder / "0.jpg").convert("RGB")
    tensor = torch.tensor(np.array(image)).permute(2, 0, 1)
    kinds = [path, image, image.convert("RGBA"), np.array(image), np.array(image) / 255, tensor, tensor / 255]
    graphs = predictor(workspace)(kinds, boxes=[torch.tensor(BOXES)] * len(kinds), labels=[LABELS] * len(kinds))
    assert all(graph["relations"] == graphs[0]["relations"] != [] for graph in graphs) and len(graphs) == len(kinds)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"photo": np.zeros((3, 60, 80), np.uint8)}, r"\[height, width, 3\]"),
        ({"photo": torch.full((3, 60, 80), 255.0)}, "floats from 0 to 1"),
        ({"boxes": np.array(BOXES) / 800}, "as fractions"),
        ({"labels": [1, 2, 3]}, "a class's name"),
        ({"labels": None}, "a label for each box"),
        ({"scores": [90, 80, 70]}, "from 0 to 1"),
    ],
)
def test_wrong_inputs_are_refused(workspace, given, message):
    with pytest.raises(sgg.UserError, match=message):
        predictor(workspace)(**{"photo": workspace.folder / "0.jpg", "boxes": BOXES, "labels": LABELS} | given)


def test_given_objects_are_kept_in_their_order(workspace):
    graph = predictor(workspace)(workspace.folder / "0.jpg", boxes=BOXES, labels=LABELS, scores=[0.25, 1, 0.5])
    assert [tuple(own.values()) for own in graph["objects"]] == list(zip(LABELS, BOXES, [0.25, 1, 0.5], strict=True))


@pytest.mark.parametrize("name", ["main", "sgcls"])
def test_a_run_on_ready_detections_gives_from_given_boxes_what_eval_gives(workspace, tmp_path, name):
    sgg.evaluate(workspace, name, predictions=tmp_path / "eval.jsonl")
    expected, dataset = (
        json.loads((tmp_path / "eval.jsonl").read_text().splitlines()[0]),
        sgg.CachedDataset(workspace, "val"),
    )
    scene = to_record(dataset.scenes[0], dataset.scenes.vocabulary)
    for number, item in enumerate(scene["objects"]):
        item["score"] = 0.9 - number / 10
    graph = predictor(workspace, name)(workspace.folder / scene["image"], scene, top=1)
    assert [own["score"] for own in graph["objects"]] == pytest.approx(
        [own["score"] for own in expected["objects"]], abs=1e-4
    )
    assert graph["relations"][0] == pytest.approx(expected["relations"][0], abs=1e-4)
    with pytest.raises(sgg.UserError, match="ready detections, which takes its boxes"):
        predictor(workspace, "main")(workspace.folder / "0.jpg")


def test_the_documented_loop_over_frames_gives_networks(workspace):
    exec(blocks("python.md", "python")[2], names := {})
    frames = [np.array(Image.open(workspace.folder / "0.jpg"))[..., ::-1]] * 2
    first, second = names["graphs_of"](predictor(workspace), frames, lambda _: (BOXES, LABELS))
    assert first.nodes[2]["label"] == "c4" and list(first.edges(data="predicate")) == list(
        second.edges(data="predicate")
    )


def test_the_exported_graph_agrees_with_the_predictor_at_any_size(workspace, tmp_path):
    model, path = predictor(workspace), tmp_path / "model.onnx"
    session = onnxruntime.InferenceSession(sgg.export(model, path))
    names = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert str(workspace.folder).encode() not in path.read_bytes()
    for size, count in (((800, 600), 3), ((710, 1500), 2), ((800, 600), 1)):
        image = np.array(Image.open(workspace.folder / "1.jpg").resize(size))
        labels = np.array([names["classes"].index(label) for label in LABELS[:count]])
        [found] = session.run(["predicates"], {"image": image, "boxes": np.float32(BOXES[:count]), "labels": labels})
        assert found.shape == (count, count, 4) and (found[0, 0] == [1, 0, 0, 0]).all()
        for own in model(image, boxes=BOXES[:count], labels=LABELS[:count])["relations"]:
            cell = own["subject"], own["object"], names["predicates"].index(own["predicate"])
            assert found[cell] == pytest.approx(own["score"], abs=0.01)
    (tmp_path / "mine.onnx").write_text("my own")
    with pytest.raises(sgg.UserError, match="did not write"):
        sgg.export(model, tmp_path / "mine.onnx")


def test_a_head_that_fixes_the_number_of_boxes_is_refused(workspace, tmp_path):
    class Counting(sgg.Head):
        def forward(self, objects, pairs, graph):
            return sgg.HeadOutput(pairs / len(objects))

    run = sgg.train(workspace.override({"train": {"task": "predcls", "head": Counting, "epochs": 1}}), "counting")
    with pytest.raises(sgg.UserError, match="cannot be exported with free sizes"):
        sgg.export(sgg.Predictor(run.folder, code=[*CODE, Counting]), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
