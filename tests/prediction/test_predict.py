import json
import os
import shutil
from contextlib import chdir

import numpy as np
import pytest
from PIL import Image

from sgg import Predictor, UserError, compute_stats, evaluate, extract, init, predict_photos, prepare, train
from sgg.datasets.prepared import load_prepared
from tests import demo_workspace
from tests.commands import contents, sgg
from tests.detectors import write_detector
from tests.manual import blocks, commands
from tests.pipeline.samples import extractor


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def top(graph, count=20):
    """Each pair's best predicate, ranked by the product of the three scores."""
    objects, best = graph["objects"], {}
    for relation in sorted(graph["relations"], key=lambda relation: relation["score"]):
        best[relation["subject"], relation["object"]] = relation
    pairs = sorted(best, key=lambda ends: -best[ends]["score"] * objects[ends[0]]["score"] * objects[ends[1]]["score"])
    return [(s, objects[s]["label"], best[s, o]["predicate"], o, objects[o]["label"]) for s, o in pairs[:count]]


def assert_as_evaluated(workspace, name, out):
    evaluate(workspace, name, "test", predictions=out / "eval.jsonl")
    evaluated, photos = read(out / "eval.jsonl"), load_prepared(workspace).image_folder
    bare = [photos / scene["image"] for scene in evaluated]
    predict_photos(workspace.folder / "runs" / name, bare, out, draw=False)
    graphs = read(out / "graphs.jsonl")
    assert list(map(top, graphs)) == list(map(top, evaluated)) and any(graph["relations"] for graph in graphs)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """`main` detects, and `given` is a PredCls run."""
    workspace = demo_workspace.make(tmp_path_factory.mktemp("predict"))
    extract(workspace)
    compute_stats(workspace)
    train(workspace.override({"train.task": "sgdet"}))
    train(workspace, "given")
    return workspace


@pytest.fixture(scope="module")
def predictor(workspace):
    return Predictor(workspace.folder / "runs" / "main")


@pytest.fixture
def photo(workspace, tmp_path):
    prepared = load_prepared(workspace)
    with Image.open(prepared.image_folder / prepared.scenes[0].name) as picture:
        picture.crop((0, 0, 128, 96)).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


def test_a_test_photo_gives_the_triples_that_eval_gives_from_the_cache(workspace, tmp_path):
    assert_as_evaluated(workspace, "main", tmp_path)


def test_detr_goes_from_real_photos_to_the_triples_of_eval(test_data, tmp_path):
    scenes = read(test_data / "vg-photos" / "scenes.jsonl")[:6]
    splits = ["train"] * 3 + ["val", "test", "test"]
    lines = (json.dumps(scene | {"split": split}) for scene, split in zip(scenes, splits, strict=True))
    (tmp_path / "scenes.jsonl").write_text("\n".join(lines))
    (tmp_path / "words.txt").write_text(f"{scenes[0]['objects'][0]['label'].split()[0]} 1 0 -1 2")
    settings = {
        "data": {"format": "scenes", "source": "scenes.jsonl", "images": str(test_data / "vg-photos")},
        "extract": {"detector": "hf:facebook/detr-resnet-50", "backbone": None, "boxes": "detected", "size": 192},
        "stats.words": "glove:words.txt",
        "train": {"task": "sgdet", "modules": ["lam", "lcm", "eem"], "width": 16, "epochs": 1},
    }
    workspace = init(tmp_path, overrides=settings)
    for stage in prepare, extract, compute_stats, train:
        stage(workspace)
    assert_as_evaluated(workspace, "main", tmp_path / "out")


def test_a_moved_run_needs_only_the_weights_that_it_was_trained_on(workspace, predictor, photo, tmp_path):
    run = shutil.copytree(workspace.folder / "runs" / "main", tmp_path / "moved")
    home = workspace.folder.parent
    assert not [name for name, data in contents(run).items() if str(home).encode() in data]
    shutil.copy(home / "detector" / "model.pth", tmp_path / "renamed.pth")
    write_detector(tmp_path / "other", seed=1)
    hidden = home.rename(home.with_name("gone"))
    try:
        line = "predict moved photo.jpg --out out"
        assert "pass --weights" in sgg(tmp_path, line, status=2).err
        assert "not those that it was trained on" in sgg(tmp_path, f"{line} --weights other/model.pth", status=2).err
        sgg(tmp_path, f"{line} --weights renamed.pth")
    finally:
        hidden.rename(home)
    assert read(tmp_path / "out" / "graphs.jsonl") == [predictor(photo) | {"image": "photo.jpg"}]
    assert (tmp_path / "out" / "photo.graph.png").exists()


def test_odd_photos_give_the_graph_of_their_plain_twin(predictor, photo, tmp_path):
    colour = Image.open(photo)
    grey, turned = colour.convert("L"), Image.Exif()
    turned[0x0112] = 6
    twins = {
        "grey.png": (grey, {}, grey),
        "deep.png": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}, grey),
        "cmyk.tif": (colour.convert("CMYK"), {}, colour),
        "alpha.png": (colour.convert("RGBA"), {}, colour),
        "turned.png": (colour.transpose(Image.Transpose.ROTATE_90), {"exif": turned}, colour),
        "gif.jpg": (grey, {"format": "GIF"}, grey),
    }
    for name, (odd, options, plain) in twins.items():
        odd.save(tmp_path / name, **options)
        plain.convert("RGB").save(tmp_path / "plain.png")
        expected = predictor(tmp_path / "plain.png")
        assert expected["relations"] and predictor(tmp_path / name) | {"image": expected["image"]} == expected, name


def test_an_unreadable_file_is_named_and_the_rest_are_finished(workspace, photo, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "cut.jpg").write_bytes(photo.read_bytes()[:900])
    (tmp_path / "notes.txt").touch()
    Image.new("RGB", (1, 1)).save(tmp_path / "dot.png")
    Image.new("RGB", (300, 2), "white").save(tmp_path / "more" / "photo.png")
    done = sgg(tmp_path, f"predict {workspace.folder}/runs/main . absent.jpg --out out", status=2)
    assert all(part in done.err for part in ("cut.jpg", "absent.jpg", "2 of 5 photos failed", "Left out 1 files"))
    graphs = read(tmp_path / "out" / "graphs.jsonl")
    assert [(g["image"], g["width"]) for g in graphs] == [("dot.png", 1), ("more/photo.png", 300), ("photo.jpg", 128)]
    assert len(list(tmp_path.glob("out/*.graph.png"))) == 3


def test_top_and_min_score_choose_the_triples(predictor, photo):
    graph = predictor(photo)
    assert len(graph["relations"]) == 20 and top(predictor(photo, top=3)) == top(graph, 3)
    assert predictor(photo, min_score=0.999)["relations"] == []


def test_a_run_on_annotated_boxes_takes_them_from_a_scenes_file(workspace, photo, tmp_path):
    run, photos = workspace.folder / "runs" / "given", load_prepared(workspace).image_folder
    assert "train.task=sgdet" in sgg(tmp_path, f"predict {run} photo.jpg --out out", status=2).err
    scene = next(scene for scene in read(workspace.folder / "data" / "scenes.jsonl") if scene["split"] == "test")
    few = [scene | {"objects": scene["objects"][:count], "relations": []} for count in (0, 1)]
    unknown = scene | {"objects": [{"label": "yeti", "box": [0, 0, 9, 9]}], "relations": []}
    (tmp_path / "scenes.jsonl").write_text("\n".join(map(json.dumps, [scene, *few, unknown])))
    done = sgg(tmp_path, f"predict {run} scenes.jsonl --images {photos} --out out --compare", status=2)
    assert "does not know the class 'yeti'" in done.err
    evaluate(workspace, "given", "test", predictions=tmp_path / "eval.jsonl")
    assert list(map(top, read(tmp_path / "out" / "graphs.jsonl"))) == [top(read(tmp_path / "eval.jsonl")[0]), [], []]
    assert len(list(tmp_path.glob("out/*.graph.png"))) == 3


def test_options_that_cannot_work_are_refused(workspace, predictor, photo, tmp_path):
    with pytest.raises(UserError, match="needs a scenes file"):
        predict_photos(predictor, [photo], tmp_path, compare=True)
    with pytest.raises(UserError, match="both an input and the output"):
        predict_photos(predictor, [tmp_path / "graphs.jsonl"], tmp_path)
    with pytest.raises(UserError, match="uses no backbone"):
        Predictor(predictor.run.folder, backbone=tmp_path)


def test_eval_draws_predictions_beside_annotations(workspace):
    sgg(workspace.folder, "eval given --draw 2")
    assert len(list(workspace.folder.glob("runs/given/drawings/val/*.png"))) == 2


def test_the_documented_examples_work(workspace, photo, tmp_path, capsys):
    (tmp_path / "runs").symlink_to(workspace.folder / "runs")
    (tmp_path / "holiday").mkdir()
    shutil.copy(photo, tmp_path / "holiday" / "beach.jpg")
    sgg(tmp_path, commands(blocks("predict.md", "sh")[0])[0])
    assert len(read(tmp_path / "graphs" / "graphs.jsonl")) == 2
    with chdir(tmp_path):
        exec(blocks("python.md", "python")[1], {})
    assert len(capsys.readouterr().out.splitlines()) == 5


@pytest.mark.parametrize(("change", "objects"), [({"min_score": 1}, 0), ({"detections": 1}, 1)])
def test_no_detection_or_one_gives_an_empty_graph(workspace, predictor, photo, tmp_path, monkeypatch, change, objects):
    monkeypatch.setattr(predictor, "extractor", extractor(workspace.settings.extract.model_dump(), **change))
    assert predict_photos(predictor, [photo], tmp_path) == (1, [])
    [graph] = read(tmp_path / "graphs.jsonl")
    assert (len(graph["objects"]), graph["relations"]) == (objects, [])


def test_given_objects_replace_the_detections(predictor, photo):
    boxes, labels = [[5, 5, 60, 60], [40, 30, 120, 90]], list(predictor.vocabulary.classes[:-3:-1])
    assert [own["box"] for own in predictor(photo, boxes=boxes)["objects"]] == boxes
    graph = predictor(photo, boxes=boxes, labels=labels, scores=[0.25, 1])
    assert [tuple(own.values()) for own in graph["objects"]] == list(zip(labels, boxes, [0.25, 1], strict=True))


def test_a_prediction_with_no_graph_leaves_the_earlier_output(predictor, photo, tmp_path, monkeypatch):
    out = tmp_path / "out"
    assert [predict_photos(predictor, [photo], out, top=count)[0] for count in (1, 2)] == [1, 1]
    before = contents(out)
    assert predict_photos(predictor, [tmp_path / "absent.jpg"], out)[0] == 0

    def interrupted(images, *_):
        yield 0, next(Predictor.graphs(predictor, images, 5))[1]
        raise KeyboardInterrupt

    monkeypatch.setattr(predictor, "graphs", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predict_photos(predictor, [photo, photo], out)
    assert contents(out) == before


def test_a_call_that_fails_in_part_goes_aside_and_a_corrected_graph_is_kept(predictor, photo, tmp_path):
    graphs, other = tmp_path / "out" / "graphs.jsonl", shutil.copy(photo, tmp_path / "other.png")
    predict_photos(predictor, [photo, other], graphs.parent)
    graphs.write_text(corrected := graphs.read_text().replace('"label":"', '"label":"my ', 1))
    predict_photos(predictor, [photo, tmp_path / "absent.jpg"], graphs.parent)
    assert graphs.read_text() == corrected and len(read(graphs.parent / "unfinished" / graphs.name)) == 1
    predict_photos(predictor, [photo], graphs.parent)
    assert [path.read_text() for path in graphs.parent.glob("edited/*")] == [corrected]


@pytest.mark.parametrize("name", ["graphs.jsonl", "photo.graph.png"])
def test_a_users_file_with_an_outputs_name_is_kept(predictor, photo, tmp_path, name):
    (tmp_path / "graphs.jsonl").write_text(json.dumps(predictor(photo)) + "\n" if name == "graphs.jsonl" else "")
    Image.open(photo).save(tmp_path / ("other.png" if name == "graphs.jsonl" else name))
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name}, which it did not write"):
        predict_photos(predictor, [photo], tmp_path)
    assert contents(tmp_path) == before


def test_odd_file_names_lose_nothing_and_hidden_folders_are_passed_over(predictor, photo, tmp_path, capsys):
    (folder := tmp_path / "in" / ".git").mkdir(parents=True)
    for name in os.fsdecode(b"caf\xe9.jpg"), "a" * 250 + ".jpg", "a" * 251 + ".jpg", ".git/b.jpg", "phone.heic":
        shutil.copy(photo, folder.parent / name)
    assert predict_photos(predictor, [folder.parent], tmp_path / "out", top=1) == (3, [])
    assert read(tmp_path / "out" / "graphs.jsonl")[2]["image"].endswith("caf\\xe9.jpg")
    assert len(list(tmp_path.glob("out/*.graph.png"))) == 3 and "phone.heic" in capsys.readouterr().err


def test_a_scenes_file_is_checked_and_its_photos_found_as_by_prepare(workspace, predictor, photo, tmp_path):
    def predicted(*boxes):
        objects = [{"label": predictor.vocabulary.classes[1], "box": box, "score": 0.5} for box in boxes]
        (tmp_path / "scenes.jsonl").write_text(json.dumps({"image": "elsewhere/photo.jpg", "objects": objects}))
        predict_photos(workspace.folder / "runs" / "given", [tmp_path / "scenes.jsonl"], tmp_path / "out", draw=False)
        return read(tmp_path / "out" / "graphs.jsonl")[0]["objects"]

    assert [own["score"] for own in predicted([5, 5, 60, 60], [40, 30, 120, 90])] == [0.5, 0.5]
    with pytest.raises(UserError, match=r"scenes\.jsonl.*look like \[x, y, width, height\]"):
        predicted([50, 50, 20, 20], [70, 30, 40, 60])


def test_a_scenes_boxes_replace_the_detections(predictor, photo):
    boxes = [[5, 5, 60, 60], [40, 30, 120, 90]]
    graph = predictor(photo, scene={"objects": [{"label": "any", "box": box} for box in boxes]})
    assert [own["box"] for own in graph["objects"]] == boxes
