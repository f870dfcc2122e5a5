import numpy as np
import pytest
from transformers import BertConfig, BertModel

from sgg.errors import UserError
from sgg.settings.sections import StatsSettings
from sgg.stats.priors import word_file_digest
from sgg.stats.words import glove_vectors, word_embeddings
from sgg.structures.scenes import BACKGROUND, Vocabulary

CLEAN = "dog 1 2\ncafé 0.001 4\nlight 5 6\ntraffic 7 8\n"
NAMES = ["dog", "café", "traffic light"]


def read(tmp_path, data):
    (tmp_path / "glove.txt").write_bytes(data if isinstance(data, bytes) else data.encode())
    return {name: vector.tolist() for name, vector in glove_vectors(tmp_path / "glove.txt", NAMES).items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace(" ", "\t").replace("0.001", "1e-3").rstrip(),
        "4 2\n" + CLEAN.upper(),
        CLEAN.replace("é", "e\u0301"),
        "Dog 9 9\n" + CLEAN + "DOG 9 9\ndog name@domain.com 9 9\n",
    ],
)
def test_files_as_people_save_them_give_the_same_vectors(tmp_path, text):
    assert read(tmp_path, text) == {"dog": [1, 2], "café": [0.001, 4], "traffic light": [7, 8]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("0.001", "0,001"), "line 2"),
        (CLEAN.replace("0.001", "nan"), "line 2"),
        (CLEAN[:-3], "line 4"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, data, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, data)


def test_a_missing_label_is_named_and_gets_seeded_noise(small, capsys):
    first, again = (label_vectors(small, [BACKGROUND, "unicorn", "c1"]) for _ in range(2))
    assert "lacks 1 labels, which start from random vectors: unicorn" in capsys.readouterr().err
    assert first.any(1).all() and (first == again).all()
    np.testing.assert_array_equal(first[2], label_vectors(small, [BACKGROUND, "c1"])[1])


def test_a_real_glove_file(test_data):
    path = test_data / "vg150-mini" / "glove.300d.txt"
    expected = {word: list(map(float, values)) for word, *values in map(str.split, path.read_text().splitlines())}
    assert {word: vector.tolist() for word, vector in glove_vectors(path, list(expected)).items()} == expected


def test_the_default_text_encoder_puts_like_names_together(small):
    workspace = small.override({"stats.words": StatsSettings().words})
    _, dog, puppy, light = label_vectors(workspace, [BACKGROUND, "dog", "puppy", "a red traffic light"])
    assert dog @ puppy > 2 * dog @ light
    np.testing.assert_allclose(label_vectors(workspace, [BACKGROUND, "dog"])[1], dog, atol=1e-4)  # padding is ignored


def test_a_changed_file_in_a_text_encoders_folder_is_noticed(small):
    (small.folder / "encoder").mkdir()
    workspace, found = small.override({"stats.words": "hf:encoder"}), []
    for content in ("first", "second", "first"):
        (small.folder / "encoder" / "model.safetensors").write_text(content)
        found.append(word_file_digest(workspace))
    assert found[0] == found[2] != found[1]
    assert word_file_digest(small.override({"stats.words": "hf:some/model"})) is None


def test_an_encoder_without_its_vocabulary_or_with_cut_weights_is_refused(small):
    config = BertConfig(vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)
    BertModel(config).save_pretrained(small.folder / "encoder")
    workspace = small.override({"stats.words": "hf:encoder"})
    with pytest.raises(UserError, match="has no vocabulary"):
        label_vectors(workspace, [BACKGROUND, "dog", "cat"])
    (small.folder / "encoder" / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="cannot be loaded"):
        label_vectors(workspace, [BACKGROUND, "dog", "cat"])


def label_vectors(workspace, classes):
    return word_embeddings(workspace.settings.stats.words, workspace.home, classes)[0]


def test_a_predicate_is_embedded_as_a_class_of_its_name_would_be(small):
    vocabulary = Vocabulary((BACKGROUND, "dog", "sitting on"), (BACKGROUND, "sitting on", "under"))
    classes, predicates = word_embeddings(StatsSettings().words, small.home, vocabulary.classes, vocabulary.predicates)
    assert predicates.shape == classes.shape and [np.array_equal(classes[2], own) for own in predicates] == [0, 1, 0]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (StatsSettings().words, ["杯子", "桌子", "🐕", "🐈"]),
        (StatsSettings().words, ["cafe", "café", "dog"]),
        ("glove:glove.txt", ["traffic", "traffic light", "traffic sign"]),
    ],
)
def test_different_names_get_different_vectors(tmp_path, words, names):
    (tmp_path / "glove.txt").write_text(CLEAN)
    for vectors in word_embeddings(words, tmp_path, [BACKGROUND, *names], [BACKGROUND, *names]):
        distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)[np.triu_indices(len(vectors), 1)]
        assert distances.min() > 0.05 * np.linalg.norm(vectors, axis=1).mean()
