import pytest

from sgg.errors import UserError
from sgg.settings.overrides import parse_overrides
from sgg.workspace import Workspace

CLEAN = """\
data:
  format: scenes
  source: données/scenes.jsonl
  images: null
  exclude_predicates: ['on', 'no']
extract:
  detector: hf:Some/Name
  boxes: [annotated, detected]
train:
  task: predcls
  head: motifs
  modules: [lam, mine:MyModule]
  debias: []
  epochs: 10
  learning_rate: 0.001
  frequency_bias: false
"""


def opened(folder, text, overrides=()):
    (folder / "params.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Workspace.open(folder, parse_overrides(overrides))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("10", '"10"').replace("0.001", "'0.001'"),
        CLEAN.replace("10", "010"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("null", "None").replace("[]", "none"),
        CLEAN.replace("'on', 'no'", "on, no"),
        CLEAN.replace("false", "No"),
        CLEAN.replace("predcls", "PredCls").replace("motifs", "Motifs").replace("lam", "LAM"),
        CLEAN.replace("detected", "Detected").replace("format: scenes", "format: ' Scenes'"),
        CLEAN + "eval:\n",
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it_gives_the_clean_settings(tmp_path, text):
    settings = opened(tmp_path, text).settings
    assert settings == opened(tmp_path, CLEAN).settings
    assert settings.train.modules == ["lam", "mine:MyModule"] and settings.extract.detector == "hf:Some/Name"


def test_a_path_may_have_backslashes(tmp_path):
    workspace = opened(tmp_path, CLEAN.replace("s/s", "s\\s"))
    assert workspace.input(workspace.settings.data.source) == tmp_path / "données" / "scenes.jsonl"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("  task", "\ttask"), "line 10.*use spaces, not tabs"),
        (CLEAN.replace("null", r'"C:\photos"'), "line 4.*without the double quotes"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN + "  epochs: 3\n", "line 17: epochs is set twice"),
        (CLEAN.replace("epochs", "epoch"), r"no setting train\.epoch; did you mean train\.epochs"),
        (CLEAN.replace("0.001", "0,001"), r"train\.learning_rate is '0,001'"),
        (CLEAN.replace("predcls", "predicates"), "'predcls', 'sgcls' or 'sgdet'"),
        (CLEAN.replace("10", "!!python/name:os.getcwd ''"), "line 14"),
        ("- data\n", "key: value"),
        ("#" * 2**21, "limit"),
    ],
    ids=range(10),
)
def test_a_mistake_is_one_line_that_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"params\.yaml.*{message}") as error:
        opened(tmp_path, text)
    assert "\n" not in str(error.value)


def test_overrides_win_and_the_last_one_stands(tmp_path):
    given = ["train.epochs=2", "train.epochs=3", "train.debias=BLS,tde", "train.eem.mu=1e-1", "data.source=None"]
    settings = opened(tmp_path, CLEAN, given).settings
    assert (settings.train.epochs, settings.train.debias, settings.data.source) == (3, ["bls", "tde"], None)
    assert settings.train.sections == {"eem": {"mu": 0.1}} and settings.train.head == "motifs"


def doubling(first, next_one, lines=40):
    return "\n".join(
        [f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {next_one.replace('@', f'*a{n}')}" for n in range(lines))]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doubling("[x]", "[@, @, @, @, @]", 12), "limit of 200,000 values"),
        (doubling("{x: 1}", "{<<: [@, @, @, @, @]}", 12), "limit of 200,000 values"),
        (doubling("x" * 10_000, "[@, @]", 11), "8,388,608 characters"),
        (doubling("[x]", "[@]"), "32 levels"),
        ("a: " + "[" * 600, "32 levels"),
        ("a." * 500 + "a: 1", "32 levels"),
        ("train: &t {imp: *t}", "line 1: &t holds an alias of itself"),
        ("data:\n  source: 2024-13-01", "line 2: '2024-13-01' is no valid date; put text in quotes"),
        ("memory: " + "9" * 5000, "line 1: .* no valid int"),
        ("fast_paths: !!bool maybe", "no valid bool"),
        ("? [[a]]\n: 1", "cannot be read as YAML"),
    ],
    ids=range(11),
)
def test_yaml_that_explodes_loops_or_holds_no_value_is_one_line_in_a_file_and_after_s(tmp_path, text, message):
    with pytest.raises(UserError, match=message) as error:
        opened(tmp_path, text)
    assert "\n" not in str(error.value)
    with pytest.raises(UserError, match=message):
        opened(tmp_path, CLEAN, [f"train.mine={text}"])


def test_anchors_and_merges_within_the_limits_are_read(tmp_path):
    settings = opened(tmp_path, "stats: &seeded {seed: 7}\ntrain: {<<: *seeded, epochs: 2}").settings
    assert (settings.train.seed, settings.train.epochs) == (7, 2)
