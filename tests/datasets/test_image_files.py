import pytest
from PIL import ExifTags, Image

from sgg.errors import UserError

UNSIZED = {"width": None, "height": None}


def test_a_size_that_is_left_out_follows_the_photo(desk):
    desk.scenes(UNSIZED)
    for size in (120, 90), (130, 95):
        desk.photo("0.jpg", size, format="GIF")
        assert desk.prepare().scenes.sizes.tolist() == [list(size)]


@pytest.mark.parametrize(("exif", "size"), [("auto", [90, 120]), ("apply", [90, 120]), ("ignore", [120, 90])])
def test_a_rotated_photo_is_measured_in_the_stated_frame_and_named(desk, exif, size):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    desk.scenes(UNSIZED)
    desk.photo("0.jpg", (120, 90), exif=tags)
    prepared = desk.prepare(exif=exif)
    assert (prepared.scenes.sizes.tolist(), prepared.upright) == ([size], exif != "ignore")
    assert desk.change("EXIF") == (1, ["0.jpg"])


def test_a_declared_size_stands_and_a_photo_that_disagrees_is_named(desk):
    desk.scenes({})
    desk.photo("0.jpg", (50, 40))
    assert desk.prepare().scenes.sizes.tolist() == [[100, 80]]
    assert desk.change("declared size") == (1, ["0.jpg"])


def test_a_wrong_photo_folder_says_where_it_looked_and_how_many_are_missing(desk):
    desk.scenes({}, {})
    with pytest.raises(
        UserError, match=r"2 of 2 photos, such as 0\.jpg, are not under .*fotos, which is no folder; correct"
    ):
        desk.prepare(images="fotos")


def test_missing_photos_of_unknown_size_need_partial_and_join_when_they_arrive(desk):
    desk.scenes(UNSIZED, UNSIZED | {"relations": []})
    desk.photo("1.jpg")
    with pytest.raises(UserError, match=r"1 of 2 photos.*data\.partial=true"):
        desk.prepare()
    desk.prepare(partial=True)
    assert [(scene["image"], scene["relations"]) for scene in desk.written()] == [("1.jpg", [])]
    assert desk.change("data.partial") == (1, ["0.jpg"])
    desk.photo("0.jpg")
    assert len(desk.prepare(partial=True).scenes) == 2


def test_an_unreadable_photo_is_named_and_stops_the_work_only_if_its_size_is_needed(desk):
    desk.path("0.jpg").write_text("<html>Not found</html>")
    desk.scenes({})
    desk.prepare()
    assert desk.change("Unreadable") == (1, ["0.jpg"])
    desk.scenes(UNSIZED)
    with pytest.raises(UserError, match=r"0\.jpg cannot be read"):
        desk.prepare()


def test_a_photo_in_two_splits_is_reported_by_name_or_by_content(desk):
    desk.scenes({}, {"split": "test"}, {"split": "val"}, {"image": "a.jpg"}, {"image": "a.jpg", "split": "test"})
    for name, colour in ("0.jpg", "red"), ("1.jpg", "red"), ("2.jpg", "blue"):
        desk.photo(name, colour=colour, format="BMP")
    desk.prepare()
    assert desk.change("two splits") == (2, ["0.jpg = 1.jpg", "a.jpg"])


@pytest.mark.parametrize(
    "written",
    [
        "train/été.jpg",
        "/home/ann/été.jpg",
        "C:\\set\\été.jpg",
        "ÉTÉ.JPG",
        "http://host/%C3%A9t%C3%A9.jpg",
        "e\u0301te\u0301.jpg",
    ],
)
def test_a_photo_is_found_by_a_unique_base_name_and_followed_when_it_moves(desk, written):
    desk.scenes({"image": written})
    desk.photo(".thumbnails/été.jpg")
    desk.photo("a/b/été.jpg")
    assert desk.prepare(images="source").scenes[0].name == "a/b/été.jpg"
    (desk.source / "a").rename(desk.source / "c")
    assert desk.prepare(images="source").scenes[0].name == "c/b/été.jpg"


def test_a_shared_base_name_is_settled_by_its_folder_or_its_split(desk):
    bare = [{"image": "2.jpg", "split": split} for split in ("val", "test")]
    desk.scenes({"image": "old/a/1.jpg"}, {"image": "old/b/1.jpg"}, *bare)
    for name in (names := ["new/a/1.jpg", "new/b/1.jpg", "val2017/2.jpg", "test/images/2.jpg"]):
        desk.photo(name)
    desk.prepare()
    assert [scene["image"] for scene in desk.written()] == names


@pytest.mark.parametrize(
    ("written", "files", "message"),
    [
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], "may be a/1.jpg or b/1.jpg"),
        (["a/1.jpg", "b/1.jpg"], ["c/1.jpg"], "c/1.jpg may be another image's"),
        (["a/1.jpg", "b/1.jpg"], ["b/1.jpg"], "b/1.jpg may be another image's"),
        (["video1/1.jpg", "video2/2.jpg"], ["video1/1.jpg", "video1/2.jpg"], "video1/2.jpg may be another image's"),
        (["1.jpg"], ["1.png"], "suffix that they have, such as .png"),
        (["1.jpg"], ["masks/1.png"], "put them there, or correct data.images$"),
    ],
)
def test_a_photo_is_never_guessed_and_the_advice_is_not_to_set_what_is_set(desk, written, files, message):
    desk.scenes(*({"image": name} | UNSIZED for name in written))
    for name in files:
        desk.photo(name)
    with pytest.raises(UserError, match=message) as error:
        desk.prepare(images="source")
    assert "set data.images" not in str(error.value)


def test_boxes_that_fit_only_the_stored_pixels_ask_for_the_frame(desk):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    desk.scenes(UNSIZED | {"objects": [{"label": "a", "box": [0, 0, 150, 70]}, {"label": "b", "box": [0, 0, 9, 9]}]})
    desk.photo("0.jpg", (160, 80), exif=tags)
    with pytest.raises(UserError, match=r"0\.jpg fit its pixels as stored.*data\.exif=ignore"):
        desk.prepare()
    assert desk.prepare(exif="ignore").scenes.boxes[0].tolist() == [0, 0, 150, 70]


def test_a_test_image_does_not_take_the_training_photo_of_its_name(desk):
    desk.scenes({"image": "1.jpg"}, {"image": "1.jpg", "split": "test"})
    desk.photo("train/1.jpg")
    desk.prepare(partial=True, val_fraction=0)
    assert [(scene["image"], scene["split"]) for scene in desk.written()] == [("train/1.jpg", "train")]


def test_an_image_that_is_drawn_from_train_keeps_its_photo_there(desk):
    desk.scenes({"image": "1.jpg"}, {"image": "1.jpg", "split": "val"})
    desk.photo("train2017/1.jpg"), desk.photo("val2017/1.jpg")
    desk.prepare(test_fraction=0.999)
    assert [(own["image"], own["split"]) for own in desk.written()] == [
        ("train2017/1.jpg", "test"),
        ("val2017/1.jpg", "val"),
    ]
