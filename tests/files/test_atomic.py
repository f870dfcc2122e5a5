import pytest

from sgg.errors import UserError
from sgg.files.atomic import exclusive, replace_folder, replacing, surviving


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match=r"No space.*a\.txt"), replacing(path) as temporary:
        temporary.write_text("ha")
        raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_old_folder_survives_a_crash_between_the_two_renames(tmp_path):
    for name in ("run/old", "next/new"):
        (tmp_path / name).mkdir(parents=True)
    for _ in range(2):
        with pytest.raises(FileNotFoundError):
            replace_folder(tmp_path / "absent", tmp_path / "run", ["*"])
        assert (surviving(tmp_path / "run") / "old").exists()
    replace_folder(tmp_path / "next", tmp_path / "run", ["*"])
    assert set(tmp_path.rglob("*")) == {tmp_path / "run", tmp_path / "run/new"}


def test_only_one_writer_holds_an_output_at_a_time(tmp_path):
    for _ in range(2):
        with exclusive(tmp_path / "a"), exclusive(tmp_path / "b"), pytest.raises(UserError), exclusive(tmp_path / "a"):
            pass
