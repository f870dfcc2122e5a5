import json
import shutil

import h5py
import numpy as np
import pytest

from sgg.datasets.formats import FORMATS, vg150
from sgg.errors import UserError


def counts(scenes, *splits):
    chosen = scenes.take(np.concatenate([scenes.images(split) for split in splits]))
    return len(chosen), len(chosen.boxes), len(chosen.relations)


def write_vrd(desk, predicate=0):
    man, horse = {"category": 1, "bbox": [5, 59, 10, 39]}, {"category": 0, "bbox": [30, 79, 0, 89]}
    desk.json("objects.json", ["horse", "man"])
    desk.json("predicates.json", ["riding"])
    desk.json("annotations_test.json", {"7.jpg": [{"subject": man, "predicate": predicate, "object": horse}]})
    return "annotations_test.json"


def write_vg150(desk, splits=(2,), ids=(7,), related=None, name="VG-SGG.h5"):
    rows = np.arange(len(splits))
    first_relation = rows if related is None else np.where(related, rows, -1)
    with h5py.File(desk.path(name), "w") as file:
        file["split"] = splits
        file["img_to_first_box"], file["img_to_last_box"] = 2 * rows, 2 * rows + 1
        file["img_to_first_rel"] = file["img_to_last_rel"] = first_relation
        file["labels"] = [[2], [1]] * len(rows)
        file["boxes_1024"] = [[25, 32, 29, 54], [44, 55, 89, 49]] * len(rows)
        file["relationships"], file["predicates"] = 2 * rows[:, None] + [0, 1], [[1]] * len(rows)
    desk.json("VG-SGG-dicts.json", {"label_to_idx": {"man": 2, "horse": 1}, "predicate_to_idx": {"riding": 1}})
    desk.json("image_data.json", [{"image_id": number, "width": 1024, "height": 800} for number in ids])
    return name


def write_visual_genome(desk):
    man = {"object_id": 4, "name": "Man", "x": 10, "y": 5, "w": 30, "h": 55}
    horse = {"object_id": 2, "names": ["horse"], "x": 0, "y": 30, "w": 90, "h": 50}
    rows = [{"subject": man, "predicate": predicate, "object": horse} for predicate in ("RIDING ", "")]
    desk.json("relationships.json", [{"image_id": 7, "relationships": rows}])
    return "relationships.json"


def write_gqa(desk):
    man = {"name": "man", "x": 10, "y": 5, "w": 30, "h": 55, "relations": [{"name": "riding", "object": 2}]}
    horse = {"name": "horse", "x": "0", "y": 30, "w": 90, "h": 50, "relations": []}
    desk.json("val_sceneGraphs.json", {"7": {"width": 100, "height": 80, "objects": {"4": man, "2": horse}}})
    return "val_sceneGraphs.json"


def write_open_images(desk, row="7,/m/1,/m/2,0.1,0.4,0.0625,0.75,0,0.9,0.375,1,riding"):
    header = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"
    desk.path("classes-vrd.csv").write_text("/m/1,Man\n/m/2,Horse\n")
    desk.path("validation-annotations-vrd.csv").write_text(f"{header}\n{row}\n")
    desk.photo("validation/7.jpg")
    return "validation-annotations-vrd.csv"


def write_coco(desk, object_id=2):
    man, horse = (
        {"id": 4, "category_id": 3, "bbox": [10, 5, 30, 55]},
        {"id": 2, "category_id": 8, "bbox": [0, 30, 90, 50]},
    )
    file = {
        "images": [{"id": 0, "file_name": "7.jpg", "width": 100, "height": 80}],
        "categories": [{"id": 8, "name": "horse"}, {"id": 3, "name": "man"}, {"id": 0, "name": "__background__"}],
        "annotations": [man | {"image_id": 0}, horse | {"image_id": 0}],
        "rel_categories": [{"id": 1, "name": "riding"}],
        "rel_annotations": [{"image_id": 0, "subject_id": 4, "object_id": object_id, "predicate_id": 1}],
    }
    desk.json("valid/_annotations.coco.json", file)
    return "valid/_annotations.coco.json"


WRITERS = {
    "vrd": write_vrd,
    "vg150": write_vg150,
    "visual-genome": write_visual_genome,
    "gqa": write_gqa,
    "open-images": write_open_images,
    "coco": write_coco,
}
OTHER_FORMATS = sorted(set(FORMATS) - {"demo", "scenes"})


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_every_format_reads_the_same_man_on_a_horse(desk, name, by_file):
    main = WRITERS[name](desk)
    prepared = desk.prepare(format=name, source=f"source/{main}" if by_file else "source")
    [scene] = desk.written()
    assert scene["objects"] == [{"label": "man", "box": [10, 5, 40, 60]}, {"label": "horse", "box": [0, 30, 90, 80]}]
    assert scene["relations"] == [{"subject": 0, "predicate": "riding", "object": 1}]
    assert prepared.upright == (name in ("open-images", "coco"))


BROKEN = [None, b"", b"[1, 2]", b'{"a": 1}', b'{"a": [', b"\xff\xd8\xe9", b"[" * 100_000]


@pytest.mark.parametrize("content", BROKEN, ids=lambda content: repr(content)[:12])
@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_a_missing_or_broken_file_gives_one_line_that_says_where(desk, name, content):
    path = desk.source / WRITERS[name](desk)
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError) as error:
        desk.prepare(format=name, source="source")
    assert str(desk.source if content is None else path) in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "mistake", "message"),
    [
        ("vrd", {"predicate": -1}, "image '7.jpg': predicates.json has no entry -1"),
        ("vrd", {"predicate": "on"}, "image '7.jpg': 0.predicate: Input should be a valid integer"),
        ("vg150", {"ids": [7, 8]}, "lists 2 images, but .* has 1"),
        ("vg150", {"splits": [3]}, "row 0 of split is 3"),
        ("coco", {"object_id": 9}, "entry 1 of rel_annotations: no annotation of its image has the id 9"),
        ("open-images", {"row": "7,/m/1,/m/9,0,1,0,1,0,1,0,1,on"}, "line 2: the class '/m/9'"),
        ("open-images", {"row": "7,/m/1,/m/2,0,640,0,1,0,1,0,1,on"}, "line 2: the corner '640' should be a fraction"),
        ("open-images", {"row": "7,/m/1,/m/2"}, "line 2 has 3 cells"),
    ],
)
def test_a_wrong_entry_is_named(desk, name, mistake, message):
    WRITERS[name](desk, **mistake)
    with pytest.raises(UserError, match=message):
        desk.prepare(format=name, source="source")


@pytest.mark.parametrize("name", ["gqa", "open-images"])
def test_files_saved_on_windows_read_the_same(desk, name):
    path = desk.source / WRITERS[name](desk)
    before = desk.prepare(format=name, source="source").digest
    text = path.read_text().replace(",", ";") if path.suffix == ".csv" else path.read_text()
    path.write_text(f"{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert desk.prepare(format=name, source="source").digest == before


def test_vg150_aligns_rows_then_filters_then_cuts_the_first_images_for_validation(desk, monkeypatch):
    monkeypatch.setattr(vg150, "_VAL_IMAGES", 2)
    write_vg150(desk, [0, 0, 0, 0, 2], [9, 1592, 8, 7, 6, 5], [1, 0, 1, 1, 1], "VG-SGG-with-attri.h5")
    desk.photo("VG_100K/7.jpg", (512, 400))
    desk.photo("VG_100K_2/5.jpg", (1024, 800))
    assert desk.prepare(format="vg150", source="source").scenes.val_from_train
    assert [scene["split"] for scene in desk.written()] == ["val", "val", "train", "test"]
    desk.prepare(format="vg150", source="source", partial=True)
    small, large = desk.written()
    assert (small["image"], small["split"], large["image"]) == ("VG_100K/7.jpg", "val", "VG_100K_2/5.jpg")
    assert small["objects"][0]["box"] == [5, 2.5, 20.5, 30.5]
    assert desk.change("replaced by the photo's") == (1, ["VG_100K/7.jpg"])


def test_vrd_finds_the_gif_that_is_annotated_as_a_jpeg(desk):
    write_vrd(desk)
    desk.prepare(format="vrd", source="source")
    desk.photo("sg_test_images/7.gif", (120, 90))
    scene = desk.prepare(format="vrd", source="source").scenes[0]
    assert (scene.name, scene.size.tolist()) == ("sg_test_images/7.gif", [120, 90])


def test_coco_keeps_the_order_of_its_ids_and_its_split_folders(desk):
    write_coco(desk)
    shutil.copytree(desk.source / "valid", desk.source / "train")
    scenes = desk.prepare(format="coco", source="source", test_fraction=0).scenes
    assert scenes.vocabulary.classes == ("__background__", "man", "horse")
    assert (scenes.names.tolist(), scenes.splits.tolist()) == ([b"train/7.jpg", b"valid/7.jpg"], [0, 1])


def test_real_vrd_has_its_published_counts(desk, test_data):
    scenes = desk.prepare(format="vrd", source=str(test_data / "vrd")).scenes
    assert (counts(scenes, "train", "val")[::2], counts(scenes, "test")[::2]) == ((4000, 30_355), (1000, 7638))
    assert desk.change("twin")[0] == 83 + 26
    seen = set(map(tuple, scenes.take(np.flatnonzero(scenes.splits < 2)).triples))
    assert sum(tuple(triple) not in seen for triple in scenes.take(scenes.images("test")).triples) == 1169


def test_real_vg150_keeps_its_counts_and_ids(desk, test_data):
    folder = test_data / "vg150-mini"
    scenes = desk.prepare(format="vg150", source=str(folder)).scenes
    dicts = json.loads((folder / "VG-SGG-dicts.json").read_text())
    assert counts(scenes, "test") == (751, 8175, 4045)
    assert scenes.vocabulary.class_ids == dicts["label_to_idx"]
    assert scenes.vocabulary.predicate_ids == dicts["predicate_to_idx"]
    assert len(desk.prepare(format="vg150", source=str(folder), partial=True).scenes) == 6


def test_real_excerpts_have_their_counts(desk, test_data):
    def read(name, **data):
        return counts(desk.prepare(format=name, source=str(test_data / "formats" / name), **data).scenes, *splits)

    splits = "train", "val", "test"
    assert read("visual-genome", top_classes=20_000, top_predicates=2000)[::2] == (49, 1606)
    assert read("gqa") == (4, 59, 178)
    assert read("open-images")[2] == 3991 - 2573 and desk.change("Attribute rows")[0] == 2573
    assert counts(desk.prepare(source=str(test_data / "vg-photos")).scenes, *splits) == (77, 1002, 976)
