import pandas as pd
import pytest

from sgg import Head, Predictor, evaluate, train
from sgg.errors import UserError
from sgg.runtime.user_code import fingerprints, load_class
from tests.commands import ROOT, edit_params, sgg
from tests.manual import blocks, commands

NAME = "my_head:Neighbours"
[EXAMPLE] = blocks("extending.md", "python")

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


def test_an_edit_of_an_imported_file_never_returns_the_old_numbers(mine):
    workspace = edit_params(mine.folder, {"train.modules": ["hooks:Push"], "train.steps": 1})

    def recall_of_the_pushed_predicate():
        return evaluate(workspace, split="train").results.by_predicate().set_index("predicate")["R@100"]["p4"]

    train(workspace)
    assert recall_of_the_pushed_predicate() > 0
    (mine.folder / "parts" / "strength.py").write_text("STRENGTH = -99")
    with pytest.raises(UserError, match="source of hooks:Push has changed"):
        evaluate(workspace)
    train(workspace)
    assert recall_of_the_pushed_predicate() == 0


def test_an_own_test_time_method_switches_without_retraining(mine):
    train(mine)
    flipped = evaluate(mine.override({"train.debias": ["hooks:Flip"]}))
    assert flipped.path.name == "val-Flip.json" and flipped.metrics != evaluate(mine).metrics


def test_a_run_imports_a_class_only_when_it_is_named_again(mine, monkeypatch):
    run = train(mine.override({"train.head": NAME}))
    with monkeypatch.context() as patch:
        patch.setattr("sgg.trainer.model.spec.load_class", lambda *_: pytest.fail("imported"))
        for load in (lambda: evaluate(mine), lambda: Predictor(run.folder)):
            with pytest.raises(UserError, match=f"--code {NAME}"):
                load()
    assert NAME in evaluate(mine, code=[NAME]).caption


def test_a_head_works_in_a_workspace_that_holds_sgg_itself(mine):
    alone = fingerprints([NAME], mine.folder)
    (mine.folder / "sgg").symlink_to(ROOT / "sgg")
    assert fingerprints([NAME], mine.folder) == alone
    assert issubclass(load_class(NAME, Head, mine.folder), Head)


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
