import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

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


def write_psg(desk, relation=(0, 1, 0), test_ids=("7",)):
    man = {"bbox": [10, 5, 40, 60], "bbox_mode": 0, "category_id": 0}
    horse = {"bbox": [0, 30, 90, 50], "bbox_mode": 1, "category_id": 1}
    image = {"file_name": "7.jpg", "image_id": 7, "width": 100, "height": 80, "annotations": [man, horse]}
    names = {"thing_classes": ["man"], "stuff_classes": ["horse"], "predicate_classes": ["riding"]}
    desk.json("psg.json", {"data": [image | {"relations": [relation]}], "test_image_ids": test_ids, **names})
    return "psg.json"


def rectangle(key, label, x, y, width, height, rotation=0):
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": rotation, "rectanglelabels": [label]}
    return {"id": key, "type": "rectanglelabels", "original_width": 100, "original_height": 80, "value": value}


def write_label_studio(desk, image="/data/upload/1/7.jpg", more=(), others=(), **relation):
    relation = {"type": "relation", "from_id": "a", "to_id": "b", "labels": ["riding"]} | relation
    result = [relation, rectangle("a", "Man", 10, 6.25, 30, 68.75), rectangle("b", "horse", 0, 37.5, 90, 62.5), *more]
    skipped = {"data": {"image": "8.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]}
    task = {"data": {"photo": image, "by": "me"}, "annotations": [{"result": result, "ground_truth": True}, *others]}
    desk.json("export.json", [task, skipped])
    return "export.json"


WRITERS = {
    "psg": write_psg,
    "label-studio": write_label_studio,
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
    assert prepared.upright == (name in ("coco", "psg", "label-studio"))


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
        ("psg", {"relation": (0, 2, 0)}, "image 7: its list of boxes has no entry 2"),
        ("psg", {"relation": (0, 1, 1)}, "image 7: the list of predicates has no entry 1"),
        ("psg", {"test_ids": ["007"]}, "none of test_image_ids"),
        ("label-studio", {"direction": "up"}, "entry 1, result 1: direction"),
        ("label-studio", {"image": "a text"}, 'entry 1: 0 fields of "data" name a photo'),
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
    monkeypatch.setattr(vg150, "_STANDARD", (5, 2, 1))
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


def set_table(desk, name, values):
    with h5py.File(desk.source / "VG-SGG.h5", "a") as file:
        file.pop(name, None)
        file[name] = values


def test_another_dataset_in_vg150s_layout_has_its_validation_split_drawn(desk):
    write_vg150(desk, [0] * 5010 + [2], range(5011))
    assert len(desk.prepare(format="vg150", source="source").scenes.images("val")) == pytest.approx(500, abs=60)


def test_only_an_integer_table_of_boxes_is_truncated(desk):
    write_vg150(desk)
    set_table(desk, "boxes_1024", np.float32([[100.9, 200.9, 3.9, 3.9]] * 2))
    box = desk.prepare(format="vg150", source="source").scenes.boxes[0]
    assert box == pytest.approx([98.95, 198.95, 103.85, 203.85])


@pytest.mark.parametrize(
    ("box", "message"),
    [([6.0, 600, 2040, 1016], "up to 2,040, which are not on a 1,024 scale"), ([6, 60, 900, 700], r"like \[x1, y1")],
)
def test_corners_in_vg150s_table_are_refused(desk, box, message):
    write_vg150(desk)
    set_table(desk, "boxes_1024", [box] * 2)
    with pytest.raises(UserError, match=message):
        desk.prepare(format="vg150", source="source")


def test_the_split_of_the_relations_wins_over_the_detectors(desk):
    write_vg150(desk, [0, 0, 2, 2], range(4), related=[1, 1, 1, 0])
    set_table(desk, "split_rel", [2, 1, 0, -1])
    assert desk.prepare(format="vg150", source="source").scenes.splits.tolist() == [2, 1, 0]


def test_an_id_is_used_as_written_and_finds_its_photo_under_any_suffix(desk):
    write_vg150(desk, [2] * 4, ["0001", 1.0, "P3", "4.png"])
    for name in (names := ["0001.jpg", "1.jpg", "tiles/P3.tif", "4.png"]):
        desk.photo(name, (1024, 800))
    desk.prepare(format="vg150", source="source", partial=True)
    assert [scene["image"] for scene in desk.written()] == names


def test_open_images_are_found_in_their_archives_folders_and_taken_as_stored(desk):
    write_open_images(desk)
    (desk.source / "validation/7.jpg").unlink()
    (tags := Image.Exif())[0x0112] = 6
    desk.photo("train_f/7.jpg", exif=tags)
    scene = desk.prepare(format="open-images", source="source").scenes[0]
    assert (scene.name, scene.boxes[0].tolist()) == ("train_f/7.jpg", [10, 5, 40, 60])


@pytest.mark.parametrize("other", ["holdout", "train_val"])
def test_a_file_of_no_certain_split_is_not_trained_on(desk, other):
    shutil.copy(desk.source / write_gqa(desk), desk.source / f"{other}_sceneGraphs.json")
    with pytest.raises(UserError, match=f"{other}_sceneGraphs.json: its split is unclear"):
        desk.prepare(format="gqa", source="source")


@pytest.mark.parametrize(("test_ids", "split"), [([7], "test"), ([], "train")])
def test_psg_takes_its_test_split_from_its_list_of_ids(desk, test_ids, split):
    write_psg(desk, test_ids=test_ids)
    desk.prepare(format="psg", source="source", val_fraction=0, test_fraction=0)
    assert desk.written()[0]["split"] == split


@pytest.mark.parametrize(("direction", "pairs"), [("right", [[0, 1]]), ("left", [[1, 0]]), ("bi", [[0, 1], [1, 0]])])
def test_label_studios_relations_follow_their_arrows(desk, direction, pairs):
    write_label_studio(desk, direction=direction)
    assert desk.prepare(format="label-studio", source="source").scenes.relations[:, :2].tolist() == pairs


@pytest.mark.parametrize(
    "image",
    [
        "/data/upload/3/0a1b2c3d-my photo.jpg",
        "/data/local-files/?d=set%5Cmy%20photo.jpg",
        "s3://bucket/my%20photo.jpg?signature=1",
    ],
)
def test_label_studios_photos_are_found_by_their_original_names(desk, image):
    write_label_studio(desk, image)
    desk.photo("originals/my photo.jpg")
    assert desk.prepare(format="label-studio", source="source").scenes[0].name == "originals/my photo.jpg"


def test_label_studio_gives_the_ground_truth_with_upright_boxes_and_counts_what_it_drops(desk):
    polygon = {"id": "p", "type": "polygonlabels", "original_width": 100, "value": {"points": []}}
    more = [rectangle("c", "pole", 50, 25, 20, 12.5, rotation=90), polygon]
    write_label_studio(desk, more=more, others=[{"result": []}], to_id="p")
    scenes = desk.prepare(format="label-studio", source="source").scenes
    assert scenes.boxes[2].tolist() == [40, 20, 50, 40]
    assert [desk.change(words)[0] for words in ("skipped", "several annotations", "Regions", "is no box")] == [1] * 4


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
