"""Word embeddings, from a GloVe file or a Hugging Face text encoder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgg.console import say
from sgg.errors import UserError
from sgg.files.fingerprints import digest
from sgg.files.text import numbered_lines
from sgg.pipeline.networks.hf import hub
from sgg.pipeline.networks.weights import NetworkFiles
from sgg.structures.scenes import normal_name
from sgg.workspace import resolve

_TOKENIZER_FILES = ("tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", "*.model")
_MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def word_embeddings(words: str, home: Path, classes: Sequence[str], *others: Sequence[str]) -> list[np.ndarray]:
    """[names, dimensions] for the classes and for each further list, from the source that `stats.words` names.

    The background, which each list starts with, and any name that the source lacks, is seeded noise.
    """
    kind, _, source = words.partition(":")
    lists, local = [own[1:] for own in (classes, *others)], resolve(source, home)
    if kind == "glove":
        found = glove_vectors(local, [name for own in lists for name in own])
        if not found.keys() & classes:
            raise UserError(f"{local} has none of the classes; is it of their language?")
        width, advice = len(next(iter(found.values()))), ""
    else:
        files = NetworkFiles(kind, f"stats.words: {words}", hub.find_model(source, local, _TOKENIZER_FILES))
        found, width = _encode(files, *lists)
        advice = f"; for other languages, set stats.words={_MULTILINGUAL}"
    if missing := [name for name in classes[1:] if name not in found]:
        say(
            f"{source} lacks {len(missing):,} labels, which start from random vectors: {', '.join(missing[:5])}{advice}"
        )
    known = [found[name] for name in classes if name in found]
    scale = np.sqrt(np.mean(np.square(known))) if known else 1.0
    found = _told_apart(found, scale)
    names = [name for own in (classes, *others) for name in own]
    noise = np.random.default_rng(0).normal(0, scale, (len(names), width))
    vectors = np.array([found.get(name, row) for name, row in zip(names, noise, strict=True)], np.float32)
    return np.split(vectors, np.cumsum([len(own) for own in (classes, *others)])[:-1])


def _told_apart(found: dict[str, np.ndarray], scale: float) -> dict[str, np.ndarray]:
    """Of names with one vector, such as traffic light and traffic sign, all but the shortest add noise of their own."""
    owners, apart = dict[bytes, str](), dict(found)
    for name in sorted(found, key=len):
        if owners.setdefault(found[name].tobytes(), name) != name:
            rng = np.random.default_rng(int(digest(name), 16))
            apart[name] = found[name] + rng.normal(0, scale / 2, len(found[name]))
    return apart


def glove_vectors(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Each name's vector, or else that of its longest word that has one."""
    if not path.is_file():
        raise UserError(f"stats.words: there is no file {path}")
    vectors = _read_glove(path, {word for name in names for word in (name, *name.split())})
    found = {}
    for name in names:
        if words := [word for word in (name, *name.split()) if word in vectors]:
            found[name] = vectors[max(words, key=len)]
    if not found:
        raise UserError(f"{path} has none of the labels; expected UTF-8 lines of a word and its numbers, with spaces")
    return found


def _read_glove(path: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in numbered_lines(path, "a word and its numbers"):
        fields = line.split(maxsplit=1)
        if len(fields) < 2 or (not width and fields[0].isdigit() and fields[1].isdigit()):
            continue  # a lone word, or word2vec's header
        width = width or len(fields[1].split())
        spelling = fields[0].decode(errors="replace")
        word = normal_name(spelling)
        if word not in wanted or (word in vectors and spelling != word):
            continue
        values = fields[1].split()
        if len(values) > width and word in vectors:
            continue  # GloVe 840B has entries such as "at name@domain.com"
        try:
            vectors[word] = np.asarray_chkfinite(np.array(values, float).reshape(width))
        except ValueError:
            raise UserError(f"{path}, line {number}: expected {spelling!r} and {width} numbers") from None
    return vectors


def _encode(files: NetworkFiles, *lists: Sequence[str]) -> tuple[dict[str, np.ndarray], int]:
    """The mean of each name's tokens, scaled to a root mean square of 1, and its width. An unknown token gives none."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    from sgg.pipeline.networks.hf.loading import from_folder, load_model

    tokenizer, encoder = from_folder(AutoTokenizer, files, "tokenizer"), load_model(AutoModel, files, "text encoder")
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # it loads even so, and makes all labels one word
        raise UserError(f"{files.name} has no vocabulary; add its tokenizer's files")
    found: dict[str, np.ndarray] = {}
    by_tokens: dict[tuple[int, ...], np.ndarray] = {}  # equal tokens in two batches would differ by their rounding
    with torch.inference_mode():
        for names in (own[start : start + 256] for own in lists for start in range(0, len(own), 256)):
            tokens = tokenizer(list(names), padding=True, truncation=True, return_tensors="pt")
            sums = (encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1).numpy()
            vectors = sums / np.sqrt(np.mean(sums**2, axis=1, keepdims=True))
            for name, vector, ids, mask in zip(names, vectors, tokens.input_ids, tokens.attention_mask, strict=True):
                if tokenizer.unk_token not in tokenizer.tokenize(name):
                    found[name] = by_tokens.setdefault(tuple(ids[mask.bool()].tolist()), vector)
    return found, sums.shape[1]
