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
    with pytest.raises(UserError, match=r"2 of 2 photos, such as 0\.jpg, are not in .*fotos; set data\.images"):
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
