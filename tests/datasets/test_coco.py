import pytest

from sgg.errors import UserError

SPLITS = {"train": [1, 2], "val": [3], "test": [4]}
CATEGORIES = [{"id": 1, "name": "cup"}, {"id": 2, "name": "table"}]
ON = {"rel_categories": [{"id": 0, "name": "on"}]}


def coco(images, related=True, side=None, **changes):
    """A cup on a table in each image. The ids of its annotations fall, so that they are no positions."""
    boxes = [(1, [20, 5, 10, 15]), (2, [4, 20, 56, 25])]
    file = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": side or 64, "height": side or 48} for n in images],
        "categories": CATEGORIES,
        "annotations": [
            {"id": 10 * n - label, "image_id": n, "category_id": label, "bbox": box}
            for n in images
            for label, box in boxes
        ],
    }
    rows = [{"image_id": n, "subject_id": 10 * n - 1, "object_id": 10 * n - 2, "predicate_id": 0} for n in images]
    return file | (ON | {"rel_annotations": rows} if related else {}) | changes


def prepared(desk, source="source", **data):
    return desk.prepare(format="coco", source=source, **data).scenes


def splits(desk):
    return {split: [own["image"] for own in desk.written() if own["split"] == split] for split in SPLITS}


def test_boxes_alone_are_prepared_for_a_detector(desk, capsys):
    desk.json("train/_annotations.coco.json", coco([1, 2], related=False))
    scenes = prepared(desk)
    assert (len(scenes), len(scenes.boxes), len(scenes.relations)) == (2, 4, 0)
    assert "can fit a detector" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["{}_relations.json", "annotations/instances_{}2017.json", "{}/_annotations.coco.json"]
)
def test_splits_come_from_the_files_names_and_photos_from_one_folder(desk, name):
    for split, images in SPLITS.items():
        desk.json(name.format(split), coco(images))
        for image in images:
            desk.photo(f"photos/{image}.jpg", (64, 48))
    assert len(prepared(desk, images="source/photos").relations) == 4
    assert splits(desk) == {split: [f"{n}.jpg" for n in images] for split, images in SPLITS.items()}


def test_two_files_for_one_split_are_refused(desk):
    desk.json("val.json", coco([1]))
    desk.json("valid_old.json", coco([2]))
    with pytest.raises(UserError, match=r"val\.json and valid_old\.json may be one split"):
        prepared(desk)


@pytest.mark.parametrize("side", [-1, "0"])
def test_a_size_that_the_tool_never_knew_is_read_from_the_photo(desk, side):
    desk.json("a.json", coco([1], side=side))
    desk.photo("1.jpg", (64, 48))
    assert prepared(desk).sizes.tolist() == [[64, 48]]


def test_an_unused_parent_category_is_no_class_but_an_unused_class_is(desk):
    root = {"id": 0, "name": "desk", "supercategory": "none"}
    children = [own | {"supercategory": "desk"} for own in CATEGORIES]
    person = {"id": 3, "name": "person", "supercategory": "person"}
    desk.json("train/_annotations.coco.json", coco([1], categories=[root, *children, person]))
    assert prepared(desk).vocabulary.classes[1:] == ("cup", "table", "person")


def write_reltr(desk, names, triple):
    for split, images in SPLITS.items():
        desk.json(f"{split}.json", coco(images, related=False))
    listed = {split: {image: [triple] for image in images} for split, images in SPLITS.items()}
    desk.json("rel.json", listed | {"rel_categories": names})


@pytest.mark.parametrize("source", ["source", "source/rel.json"])
@pytest.mark.parametrize("names", [["__background__", "on"], ["on"]])
def test_rel_json_joins_annotations_by_their_positions(desk, source, names):
    write_reltr(desk, names, [0, 1, names.index("on")])
    scenes = prepared(desk, source)
    assert scenes.vocabulary.predicates[1:] == ("on",) and scenes.triples.tolist() == [[1, 2, 1]] * 4
    assert [len(own) for own in splits(desk).values()] == [2, 1, 1]


@pytest.mark.parametrize(("triple", "message"), [([9, 8, 0], "boxes has no entry 9"), ([0, 1, 1], "has no entry 1")])
def test_ids_where_rel_json_has_positions_are_refused(desk, triple, message):
    write_reltr(desk, ["on"], triple)
    with pytest.raises(UserError, match=rf"rel\.json, test, image 4: .*{message}"):
        prepared(desk)


@pytest.mark.parametrize("names", [("trainval.json", "test.json"), ("test.json", "train/_annotations.coco.json")])
def test_a_split_is_never_left_unread(desk, names):
    for number, name in enumerate(names):
        desk.json(name, coco([number]))
    with pytest.raises(UserError, match=names[0]):
        prepared(desk)
