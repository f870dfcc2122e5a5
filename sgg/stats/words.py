"""Label vectors, from a GloVe file or a Hugging Face text encoder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgg.console import say
from sgg.errors import UserError, first_line
from sgg.files.text import numbered_lines
from sgg.structures.scenes import normal_name
from sgg.workspace import Workspace


def label_vectors(workspace: Workspace, classes: Sequence[str]) -> np.ndarray:
    """[classes, dimensions]. The background, and any name that the source lacks, is seeded noise."""
    kind, _, source = workspace.settings.stats.words.partition(":")
    names = classes[1:]
    if kind == "glove":
        found = glove_vectors(workspace.input(source), names)
    else:
        folder = workspace.input(source)
        found = dict(zip(names, _encode(str(folder) if folder.is_dir() else source, names), strict=True))
    known = np.array(list(found.values()))
    vectors = np.random.default_rng(0).normal(0, np.sqrt(np.mean(known**2)), (len(classes), known.shape[1]))
    vectors[[number for number, name in enumerate(classes) if name in found]] = known
    if missing := [name for name in names if name not in found]:
        say(f"{source} lacks {len(missing):,} labels, which start from random vectors: {', '.join(missing[:5])}")
    return vectors.astype(np.float32)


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


def _encode(model: str, names: Sequence[str]) -> np.ndarray:
    """The mean of each name's tokens, scaled to a root mean square of 1."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        encoder = transformers.AutoModel.from_pretrained(model, use_safetensors=True, trust_remote_code=False).eval()
    except Exception as error:  # Transformers has no error class of its own
        raise UserError(f"stats.words: hf:{model} cannot be loaded: {first_line(error)}") from None
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # it loads even so, and makes all labels one word
        raise UserError(f"stats.words: hf:{model} has no vocabulary; add its tokenizer's files")
    means = []
    with torch.inference_mode():
        for start in range(0, len(names), 256):
            tokens = tokenizer(list(names[start : start + 256]), padding=True, truncation=True, return_tensors="pt")
            means.append((encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1))
    vectors = torch.cat(means).numpy()
    return vectors / np.sqrt(np.mean(vectors**2, axis=1, keepdims=True))
