import importlib
import json
import sys

import pandas as pd
import pytest

from sgg import Head, Predictor, ablate, evaluate, train
from sgg.errors import UserError
from sgg.runtime.user_code import Source
from tests.commands import ROOT, edit_params, sgg, shell
from tests.manual import blocks, commands

NAME = "my_head:Neighbours"
EXAMPLE, PROTOTYPES = blocks("extending.md", "python")

HOOKS = """
from sgg import Debias
from sgg import Module
from parts.strength import STRENGTH

class Push(Module):
    def offset(self, graph, trace):
        return STRENGTH * graph.boxes.new_tensor([0, 0, 0, 0, 1]).expand(len(graph.subjects), 5)

class Flip(Debias):
    test_time = True

    def adjust(self, logits):
        return -logits
"""


@pytest.fixture
def mine(small):
    (small.folder / "my_head.py").write_text(EXAMPLE)
    (small.folder / "hooks.py").write_text(HOOKS)
    (small.folder / "parts").mkdir()
    (small.folder / "parts" / "__init__.py").touch()
    (small.folder / "parts" / "strength.py").write_text("STRENGTH = +99")
    return small


def test_the_documented_head_trains_with_its_own_setting_and_loss(mine):
    for line in commands(blocks("extending.md", "sh")[0]):
        sgg(mine.folder, line)
    assert '"rounds": 3' in (mine.folder / "runs/mine/model/run.json").read_text()
    assert "related" in set(pd.read_csv(mine.folder / "runs/mine/losses.csv")["term"])


def test_the_documented_head_combines_with_the_built_ins(mine):
    settings = {"head": NAME, "task": "sgdet", "modules": ["lam", "eem", "transfer"], "debias": ["bls", "tde"]}
    train(workspace := mine.override({"train": settings}))
    assert evaluate(workspace).metrics["R@100"] is not None


def test_an_own_loss_takes_the_classs_weight_unless_the_settings_give_one(mine):
    def first_loss(weights):
        run = train(mine.override({"train": {"head": NAME, "steps": 1, "loss_weights": weights}}))
        return pd.read_csv(run.folder / "curves.csv")["loss_related"][0]

    assert first_loss({"related": 2}) == pytest.approx(4 * first_loss({}))


def test_an_edit_of_an_imported_file_leaves_the_run_its_own_code_and_reaches_the_next(mine, capsys):
    workspace = edit_params(mine.folder, {"train.modules": ["hooks:Push"], "train.steps": 1})

    def recall_of_the_pushed_predicate():
        return evaluate(workspace, split="train").results.by_predicate().set_index("predicate")["R@100"]["p4"]

    train(workspace)
    assert recall_of_the_pushed_predicate() > 0
    (mine.folder / "parts" / "strength.py").write_text("STRENGTH = -99")
    assert recall_of_the_pushed_predicate() > 0 and "as it was when" in capsys.readouterr().err
    train(workspace)
    assert recall_of_the_pushed_predicate() == 0


def test_an_own_test_time_method_switches_without_retraining(mine):
    train(mine)
    flipped = evaluate(mine.override({"train.debias": ["hooks:Flip"]}))
    assert flipped.path.name == "val-Flip.json" and flipped.metrics != evaluate(mine).metrics


def test_a_run_imports_a_class_only_when_it_is_named_again(mine, monkeypatch):
    run = train(mine.override({"train.head": NAME}))
    with monkeypatch.context() as patch:
        patch.setattr(Source, "load", lambda *_: pytest.fail("imported"))
        for load in (lambda: evaluate(mine), lambda: Predictor(run.folder)):
            with pytest.raises(UserError, match=f"--code {NAME}"):
                load()
    assert NAME in evaluate(mine, code=[NAME]).caption


def test_a_head_works_in_a_workspace_that_holds_sgg_itself(mine):
    alone = Source.find(NAME, mine.folder)
    (mine.folder / "sgg").symlink_to(ROOT / "sgg")
    assert Source.find(NAME, mine.folder) == alone
    assert issubclass(alone.load(Head), Head)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"head": "absent:Head"}, r"there is no .*absent\.py"),
        ({"head": "my_head:Neighbors"}, "has no class Neighbors"),
        ({"head": "hooks:Push"}, "derives from Head"),
        ({"head": "./my_head.py:Neighbours"}, "write module:Class"),
        ({"head": "broken:Head"}, r"broken\.py, line 2"),
        ({"head": NAME, "Neighbours.round": 1}, r"did you mean train\.Neighbours\.rounds"),
    ],
)
def test_a_mistake_in_naming_a_class_says_what_to_change(mine, overrides, message):
    (mine.folder / "broken.py").write_text("\nclass Head(")
    with pytest.raises(UserError, match=message):
        train(mine.override({"train": overrides}))


def test_the_documented_prototype_classifier_trains_with_its_loss_and_with_modules_that_refine_pairs(mine):
    (mine.folder / "prototypes.py").write_text(PROTOTYPES)
    assert len(PROTOTYPES.splitlines()) < 60
    for line in commands(blocks("extending.md", "sh")[1]):
        sgg(mine.folder, line)
    assert "apart" in set(pd.read_csv(mine.folder / "runs/prototypes/losses.csv")["term"])


def test_comments_docstrings_and_layout_are_no_edit(mine):
    before = Source.find(NAME, mine.folder).digest
    (mine.folder / "my_head.py").write_text(
        "# mine\n\n" + EXAMPLE.replace("Each object", "An object").replace(" = ", "=")
    )
    assert Source.find(NAME, mine.folder).digest == before
    (mine.folder / "my_head.py").write_text(EXAMPLE.replace("> 0", "> 1"))
    assert Source.find(NAME, mine.folder).digest != before


def test_a_run_outlives_its_classs_file_but_not_an_edit_of_its_own_copy(mine):
    run = train(workspace := mine.override({"train.head": NAME}))
    before = evaluate(workspace).metrics
    (mine.folder / "my_head.py").unlink()
    assert json.loads(shell(mine.folder, f"sgg eval --json --code {NAME}").out) == before
    (run.folder / "model/code/Neighbours/my_head.py").write_text(EXAMPLE + "print()")
    with pytest.raises(UserError, match="missing or was edited"):
        evaluate(workspace)


def test_a_class_comes_from_an_installed_package_whose_own_files_alone_are_digested(mine, tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "lab").mkdir(parents=True)
    (package.parent / "bystander.py").touch()
    (package / "__init__.py").write_text("import bystander\nfrom .heads import Neighbours")
    (package / "heads.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(package.parent)
    assert list(train(mine.override({"train.head": "lab:Neighbours"})).info.sources["lab:Neighbours"].files) == [
        "lab/__init__.py",
        "lab/heads.py",
    ]


def test_an_edit_costs_no_finished_table_and_a_broken_one_does_not_replace_it(mine):
    ablate(mine, "heads", {"train.head": ["freq", NAME]}, seeds=2)
    (mine.folder / "my_head.py").write_text(EXAMPLE.replace("return HeadOutput(pairs)", "return HeadOutput(-pairs)"))
    assert ablate(mine, "heads", split="test").table["seeds"].tolist() == [2, 2]
    finished = (mine.folder / "reports/heads/results.csv").read_text()

    diverging = (
        "pairs = pairs * (1 if graph.targets is None or graph.targets.step < 1 else torch.nan)\n        for _ in"
    )
    (mine.folder / "my_head.py").write_text(EXAMPLE.replace("for _ in", diverging))
    assert "not finished" in sgg(mine.folder, "ablate heads", status=2).err
    assert (mine.folder / "reports/heads/results.csv").read_text() == finished
    assert pd.read_csv(mine.folder / "reports/heads/unfinished/results.csv")["seeds"].tolist() == [2, 0]


BASE = """
from pathlib import Path
from sgg import Head, HeadOutput

class Base(Head):
    factor = float(Path(__file__).with_name("factor.txt").read_text())

    def forward(self, objects, pairs, graph):
        return HeadOutput(+self.factor * pairs)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A folder on Python's path, outside the workspace."""
    (folder := tmp_path / "lab").mkdir()
    (folder / "lab_base.py").write_text(BASE)
    (folder / "lab_head.py").write_text("from lab_base import Base\nclass Mine(Base): pass")
    (folder / "factor.txt").write_text("3")
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in ("lab_base", "lab_head"):
        sys.modules.pop(name, None)


def test_an_edit_of_a_file_beside_the_class_leaves_the_run_its_copy_and_its_data_file(small, lab, monkeypatch):
    train(workspace := small.override({"train": {"head": "lab_head:Mine", "steps": 2}}))
    before = evaluate(workspace).metrics
    (lab / "lab_base.py").write_text(BASE.replace("+self", "-self"))
    monkeypatch.setenv("PYTHONPATH", str(lab))
    assert json.loads(shell(small.folder, "sgg eval --json --code lab_head:Mine").out) == before


def test_a_class_object_is_taken_as_it_is_in_memory_with_its_bases(small, lab):
    base = importlib.import_module("lab_base").Base
    derived = type("Derived", (base,), {"__module__": "__main__"})
    first = [Source.of_class(own, small.folder) for own in (base, derived)]
    base.factor = -1.0
    second = [Source.of_class(own, small.folder) for own in (base, derived)]
    assert [own.name for own in first + second] == [
        "lab_base:Base",
        "__main__:Derived",
        "__main__:Base",
        "__main__:Derived",
    ]
    assert len({own.digest for own in first + second}) == 4 and second[0].load(Head).factor == -1
    assert b"factor" in first[1].files["class.pickle"]


def test_an_edited_test_time_method_changes_no_finished_table(mine):
    ablate(mine, "flip", {"train.debias": [[], ["hooks:Flip"]]}, seeds=1)
    before = ablate(mine, "flip", split="test").table
    (mine.folder / "hooks.py").write_text(HOOKS.replace("-logits", "logits"))
    pd.testing.assert_frame_equal(ablate(mine, "flip", split="test").table, before)
