import pytest

from sgg.datasets.prepared import load_prepared
from sgg.errors import UserError
from sgg.settings.overrides import validate
from sgg.studies.builtin import BUILT_IN_STUDIES, built_in_study
from sgg.studies.lookup import find_study
from sgg.studies.plan import make_plan
from sgg.studies.study import Study, parse_grid

NO_PHOTOS = {"extract.detector": None, "extract.backbone": None, "extract.boxes": ["annotated"]}


def rows(**values):
    return {row.name: next(iter(row.baselines), row.name) for row in validate(Study, values, "study").rows()}


def test_a_grid_is_compared_with_its_first_row_of_the_same_task():
    found = rows(grid=parse_grid(["train.task=predcls,sgcls", "train.modules=[],[lam,lcm]"]))
    assert found == {
        "task=predcls, modules=none": "task=predcls, modules=none",
        "task=predcls, modules=lam+lcm": "task=predcls, modules=none",
        "task=sgcls, modules=none": "task=sgcls, modules=none",
        "task=sgcls, modules=lam+lcm": "task=sgcls, modules=none",
    }


def test_variants_repeat_at_each_point_of_a_grid_with_their_own_baselines():
    variants = [{"name": "a"}, {"name": "b"}, {"name": "c", "baseline": "b"}]
    found = rows(grid={"train": {"head": ["imp", "bgnn"]}}, variants=variants)
    assert found["b (head=imp)"] == "a (head=imp)" and found["c (head=bgnn)"] == "b (head=bgnn)" and len(found) == 6


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seed": 3}, "did you mean seeds"),
        ({"variants": [{"name": "a", "sett": {}}]}, "sett"),
        ({"variants": [{"name": "a"}, {"name": "a"}]}, "two rows"),
        ({"variants": [{"name": "base", "baseline": "bass"}]}, "did you mean base"),
        ({"grid": {"train.seed": [0, 1]}}, "use `seeds`"),
        ({"grid": {"data.val_fraction": [0.1, 0.2]}}, "cannot differ"),
        ({"seeds": 10**12}, "limit"),
        ({"grid": {f"train.x{n}": list(range(10)) for n in range(12)}}, "limit"),
    ],
)
def test_a_mistake_in_a_study_is_named(values, message):
    with pytest.raises(UserError, match=message):
        rows(**values)


def test_a_study_file_as_windows_saves_it_equals_a_clean_one(small):
    text = 'base: {train.learning_rate: 1e-3}\n\nvariants:\n  - name: " café "\nseeds: "2"\nmetrics: R@50, mR@50\n'
    (small.folder / "mine.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    plan = make_plan(small, *find_study(small, "mine.yaml"))
    assert [(cell.row, cell.seed) for cell in plan.cells if cell.tau is None] == [("café", 0), ("café", 1)]
    assert plan.cells[0].job.spec.train.learning_rate == 0.001 and plan.study.metrics == ["R@50", "mR@50"]


@pytest.mark.parametrize("name", sorted(set(BUILT_IN_STUDIES) - {"fidelity"}))
def test_a_built_in_study_can_run_with_equal_sampler_steps_and_selection(small, name):
    workspace = small.override({"train.task": "predcls"})
    plan = make_plan(workspace, *find_study(workspace, name, None, 1, None))
    fixed = {"pairs", "positive_share", "batch_size", "select", "learning_rate", "width"}
    trains = [(cell.job.schedule.steps, cell.job.spec.train) for cell in plan.cells]
    assert len({(steps, str(train.model_dump(include=fixed))) for steps, train in trains}) == 1
    assert len({(own.head, own.background) for _, own in trains}) == len({own.head for _, own in trains})
    assert any(row.baselines for row in plan.rows)


def test_a_built_in_study_names_its_rows_for_what_the_workspace_lets_them_run(small):
    blind = small.override(NO_PHOTOS)
    study = built_in_study("landmark-3", blind)
    assert [row.name for row in study.rows()] == ["BGNN+BLS", "BGNN+BLS+EEM", "BGNN+BLS+LCM", "BGNN+BLS+LCM+EEM"]
    assert "lam" in study.notes[0]
    assert [row.name for row in built_in_study("long-tail-2", blind).rows()] == ["BL", "BL+KT", "BL+KT+FC"]
    assert "BGNN+BLS+LANDMARK (SGDet)" in [row.name for row in built_in_study("landmark-3", small).rows()]


def test_published_figures_stand_only_on_vg150_and_beside_the_papers_own_rows(small, monkeypatch):
    monkeypatch.setattr("sgg.studies.builtin.load_prepared", lambda _: load_prepared(small))

    def published(workspace, name="landmark-1"):
        return {row.name: row.published for row in built_in_study(name, workspace).rows()}

    vg150 = small.override({"data.format": "vg150"})
    assert published(vg150)["Motifs+LANDMARK (SGCls)"] == {
        "R@50": 33.57,
        "R@100": 35.02,
        "mR@50": 14.36,
        "mR@100": 15.25,
    }
    assert published(vg150, "long-tail-3")["BL+SO+KT+FC"]["ngR@100 of says"] == 2.85
    tables = [published(vg150, f"{paper}-{n}") for paper in ("landmark", "long-tail") for n in (1, 2, 3)]
    assert [row for own in tables for row in own if not own[row]] == ["GSM (SGDet)"]  # which the paper leaves blank
    assert not any(published(small).values())
    assert not published(vg150.override(NO_PHOTOS))["Motifs+LCM+EEM"]


def test_a_repeated_grid_key_adds_its_values():
    assert parse_grid(["train.head=imp,mlp", "train.head=mlp,freq"]) == {"train.head": ["imp", "mlp", "freq"]}
