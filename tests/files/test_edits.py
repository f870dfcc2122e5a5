"""What a user has edited outlasts the command that wrote it."""

import pytest

import sgg


def kept(folder):
    return [path.read_text() for path in (folder / "edited").glob("*")]


@pytest.mark.parametrize(
    ("command", "folder", "name"),
    [
        (lambda own: sgg.ablate(own, "s", {"train.head": ["freq"]}, 1), "reports/s", "results.tex"),
        (lambda own: sgg.analyze(own, draw=0), "runs/main/analysis", "differences.csv"),
        (sgg.compute_stats, "priors", "class_map.csv"),
    ],
)
def test_an_edited_output_is_kept_aside_and_an_untouched_one_is_not(small, command, folder, name):
    sgg.train(small), command(small), command(small)
    folder = small.folder / folder
    assert not kept(folder)
    (folder / name).write_text("my caption")
    command(small)
    assert kept(folder) == ["my caption"]


def test_training_anew_removes_an_analysis_but_not_its_edited_table(small):
    sgg.train(small), sgg.analyze(small, draw=0)
    (table := small.folder / "runs/main/analysis/images.csv").write_text("mine")
    sgg.train(small)
    assert list(table.parent.iterdir()) == [table]


def test_a_study_that_fails_leaves_the_earlier_one_to_be_scored(small):
    sgg.ablate(small, "s", {"train.head": ["freq", "mlp"]}, 1)
    assert sgg.ablate(small, "s", {"train.learning_rate": [1e30]}, 1).failures
    assert len(sgg.ablate(small, "s", split="test").table) == 2
    assert not (small.folder / "reports/s/unfinished").exists()


def test_cleaning_leaves_a_users_folder_among_the_stores(small):
    for name in ("old-features", "0123456789abcdef"):
        (mine := small.folder / "cache/stores" / name / "features.npy").parent.mkdir()
        mine.write_text("mine")
    assert sgg.clean(small, delete=True).empty
