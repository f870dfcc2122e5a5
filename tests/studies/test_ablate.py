import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

import sgg
from sgg.errors import UserError
from sgg.runtime.cluster import workers_that_fit
from sgg.studies import cells
from sgg.studies.ablate import estimate
from tests.commands import shell

HOSTILE = '=1+1 <script>document.title="run"</script> $x^$ & a_b|c'


@pytest.fixture
def trained(monkeypatch):
    """The head and seed of each run that a study trains, in order."""
    calls, train = [], cells.train_job

    def recorded(job, *arguments, **options):
        calls.append((job.spec.train.head, job.spec.train.seed))
        return train(job, *arguments, **options)

    monkeypatch.setattr(cells, "train_job", recorded)
    return calls


def write_study(workspace, **values):
    (workspace.folder / "mine.yaml").write_text(yaml.safe_dump(values))
    return "mine.yaml"


def test_a_study_trains_each_run_once_seed_by_seed_and_agrees_with_single_runs(small, trained):
    grid = {"train.head": ["product", "imp"], "train.debias": [[], ["tde"]]}
    assert estimate(small, "heads", grid, 2)["state"].tolist() == ["to train", "shares a run"] * 4
    table = sgg.ablate(small, "heads", grid, seeds=2).table.set_index("row")
    assert trained == [("product", 0), ("imp", 0), ("product", 1), ("imp", 1)]

    alone = []
    for seed in (0, 1):
        sgg.train(small.override({"train": {"head": "imp", "debias": ["tde"], "seed": seed}}))
        alone.append(sgg.evaluate(small).metrics["R@50"])
    row = table.loc["head=imp, debias=tde"]
    assert (row["R@50"], row["R@50 sd"]) == pytest.approx((pd.Series(alone).mean(), pd.Series(alone).std()))
    assert row["R@50 difference"] == pytest.approx(row["R@50"] - table["R@50"].iloc[0])
    assert row["R@50 low"] < row["R@50 difference"] < row["R@50 high"] and row["flops"] > 0

    pd.testing.assert_frame_equal(sgg.ablate(small, "heads").table.set_index("row"), table)
    on_test = sgg.ablate(small, "heads", seeds=3, split="test").table
    assert len(trained) == 4 and set(on_test["split"]) == {"test"} and set(on_test["seeds"]) == {2}
    assert "not finished" in (small.folder / "reports" / "heads" / "index.html").read_text()


def test_one_seed_marks_no_win_and_any_metric_can_be_shown(small):
    base = {"train.task": "sgcls"}
    study = write_study(
        small, base=base, grid={"train.head": ["freq", "imp"]}, seeds=1, metrics=["R@50", "object_accuracy"]
    )
    outcome = sgg.ablate(small, study)
    assert set(outcome.table["R@50 verdict"]) == {""} and outcome.table["R@50 low"].isna().all()
    assert outcome.table["object_accuracy"].notna().all() and "at least two seeds" in outcome.verdict


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"train.head": ["imp", "motif"]}, "did you mean motifs"),
        ({"extract.grid": [2, 7]}, "sgg extract -S extract.grid=7"),
        ({"train.eem.mu": [0.3, 0.7]}, "no effect"),
        ({"train.loss_weights.scene": [1, 2]}, "no loss 'scene'"),
    ],
)
def test_every_cell_is_checked_before_any_starts(small, trained, grid, message):
    with pytest.raises(UserError, match=message):
        sgg.ablate(small, "mine", grid)
    assert not trained


def test_fidelity_names_the_command_for_each_missing_store_and_then_compares_them(small):
    with pytest.raises(UserError) as error:
        sgg.ablate(small, "fidelity", seeds=1)
    assert str(error.value).count("sgg extract") == 3
    for grid, dtype in ((1, "int8"), (7, "int8"), (2, "float16")):
        sgg.extract(small.override({"extract": {"grid": grid, "dtype": dtype}}))
    table = sgg.ablate(small, "fidelity", seeds=1).table
    assert table["features"].nunique() == 5 and table["R@50"].notna().all()


def test_a_failed_cell_is_reported_and_the_others_go_on(small):
    outcome = sgg.ablate(small, "rates", {"train.learning_rate": [1e30, 1e-3]}, seeds=2)
    assert outcome.table["seeds"].tolist() == [0, 2] and len(outcome.failures) == 2
    assert "Failed: learning_rate=1e+30, seed 1: step" in outcome.report.read_text()


def test_an_interrupted_study_has_a_report_of_its_finished_seeds(small, monkeypatch):
    train = cells.train_job

    def until_the_second_seed(job, *arguments, **options):
        if job.spec.train.seed:
            raise KeyboardInterrupt
        return train(job, *arguments, **options)

    monkeypatch.setattr(cells, "train_job", until_the_second_seed)
    with pytest.raises(KeyboardInterrupt):
        sgg.ablate(small, "heads", {"train.head": ["product", "freq"]})
    assert pd.read_csv(small.folder / "reports" / "heads" / "results.csv")["seeds"].tolist() == [1, 1]


def test_a_built_in_study_is_scored_on_test_as_it_ran(small, trained):
    sgg.ablate(small.override({"train.epochs": 1}), "long-tail-3", seeds=1)
    assert sgg.ablate(small, "long-tail-3", split="test").table["seeds"].tolist() == [1, 1] and len(trained) == 2


def test_an_override_that_the_rows_would_undo_is_refused(small):
    with pytest.raises(UserError, match=r"-S train\.head would have no effect"):
        sgg.ablate(small.override({"train.head": "imp"}), "long-tail-3")


def test_a_script_without_a_main_guard_gets_the_same_cells_from_two_workers_as_from_one(small):
    (small.folder / "script.py").write_text(
        "import os, sgg\nprint('once')\n"
        "class Mine(sgg.Head):\n    def forward(self, objects, pairs, graph): return sgg.HeadOutput(pairs)\n"
        "sgg.ablate(sgg.Workspace.open('.', {'dask.workers': 2}), 'heads', {'train.head': ['imp', Mine]}, seeds=2)\n"
        "assert 'MALLOC_TRIM_THRESHOLD_' not in os.environ and __file__"
    )
    alone = shutil.copytree(small.folder, small.folder.with_name("alone"))
    (alone / "script.py").write_text((alone / "script.py").read_text().replace("': 2}", "': 1}"))
    tables = []
    for folder in (small.folder, alone):
        assert shell(folder, "python script.py").out == "once\n"
        tables.append((folder / "reports/heads/cells.csv").read_text())
    assert tables[0] == tables[1] and "__main__:Mine" in tables[0]


@pytest.mark.parametrize(("cores", "free", "task", "expected"), [(64, 500, 1, 64), (64, 8, 1, 4), (2, 1, 9, 1)])
def test_workers_fill_the_cores_as_far_as_memory_allows(small, monkeypatch, cores, free, task, expected):
    monkeypatch.setattr("dask.system.cpu_count", lambda: cores)
    monkeypatch.setattr("distributed.system.memory_limit", lambda: free * 2**30)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**40))
    assert workers_that_fit(small.settings, task * 2**30) == expected


def test_a_test_table_that_lacks_cells_is_a_failure(small):
    sgg.ablate(small, "s", {"train.head": ["freq"]}, 1)
    [failure, *_] = sgg.ablate(small, "s", {"train.head": ["freq", "mlp"]}, 1, "test").failures
    assert "1 of its 2 cells were never trained" in failure
