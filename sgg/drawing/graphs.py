"""Which objects and triples of a graph are drawn, under which names, and which of them hit."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sgg.drawing.panels import Actor, Edge, paint_graph, paint_image
from sgg.drawing.style import finish, heading, join, short
from sgg.structures.boxes import matching_iou
from sgg.structures.records import Record, RelationRecord

BELIEVED = 0.01
"""The score under which a predicted triple is left out."""
MAX_TRIPLES = 60
"""Of a longer record only the first are drawn, and the caption says so."""
_COLOURS = (
    *("#e6394a", "#2f7de1", "#f5a300", "#1fa971", "#9b5de5", "#12b5cb", "#f06fb0", "#a9743a", "#9bc216", "#ff7433"),
    *("#4a4fc4", "#0f8079", "#b8307e", "#e3cf00", "#7d8fa8", "#8f2d2d", "#7cc4ff", "#4f7a28", "#d2a6ff", "#ffab91"),
)


def draw_graph(image: Image.Image, record: Record, title: str | None = None, least: float = BELIEVED) -> Image.Image:
    """The image beside the record's graph. Only objects that take part in a relation are drawn."""
    record, note = _drawn(record, least)
    [actors] = _cast([record])
    body = join([paint_image(image, record, actors), paint_graph(actors, _edges(record, None))], axis=0, centred=True)
    return finish(join([*heading(title, note), body], axis=1))


def draw_comparison(
    image: Image.Image, panels: dict[str, Record], truth: Record | None = None, least: float = BELIEVED
) -> Image.Image:
    """A column for each titled record, in which an object keeps its name and colour.

    With `truth`, the triples that hit are marked, and the annotation comes first unless it is one of the panels.
    """
    titled = list(panels.items())
    if truth is not None and not any(record is truth for record in panels.values()):
        titled.insert(0, ("Annotation", truth))
    columns, drawn = [], [_drawn(record, least) for _, record in titled]
    casts = _cast([record for record, _ in drawn])
    for (title, whole), (record, left_out), actors in zip(titled, drawn, casts, strict=True):
        hits = None if truth is None or whole is truth else _hits(record, truth)
        note = f"{len(record.get('relations', []))} triples"
        if hits is not None:
            note = f"✓ hits {hits.any(axis=0).sum()} of {hits.shape[1]} annotated triples"
        parts = [paint_image(image, record, actors), paint_graph(actors, _edges(record, hits))]
        columns.append(join([*heading(title, f"{note}  {left_out}"), *parts], axis=1))
    return finish(join(columns, axis=0))


def _triples(record: Record) -> list[tuple[int, int, str]]:
    return [(item["subject"], item["object"], item["predicate"]) for item in record.get("relations", [])]


def _score(record: Record, relation: RelationRecord) -> float:
    subject, object_ = record["objects"][relation["subject"]], record["objects"][relation["object"]]
    return subject.get("score", 1) * relation.get("score", 1) * object_.get("score", 1)


def _drawn(record: Record, least: float) -> tuple[Record, str]:
    """Without the triples that score less, and a note of what is not drawn."""
    relations = record.get("relations", [])
    kept = [relation for relation in relations if _score(record, relation) >= least]
    notes = [f"{len(relations) - len(kept):,} under {least:g} left out"] * (len(kept) < len(relations))
    notes += [f"The first {MAX_TRIPLES} of {len(kept):,} triples are drawn"] * (len(kept) > MAX_TRIPLES)
    return {**record, "relations": kept}, "  ".join(notes)


def _overlaps(first: Record, second: Record) -> np.ndarray:
    boxes = [np.array([item["box"] for item in record["objects"]]).reshape(-1, 4) for record in (first, second)]
    labels = [np.array([item["label"] for item in record["objects"]], str) for record in (first, second)]
    return matching_iou(boxes[0], labels[0], boxes[1], labels[1])


def _hits(record: Record, truth: Record) -> np.ndarray:
    """[predicted, annotated] triples."""
    same, predicted, annotated = _overlaps(record, truth) > 0, _triples(record), _triples(truth)
    hits = [p == q and same[s, a] and same[o, b] for s, o, p in predicted for a, b, q in annotated]
    return np.array(hits, bool).reshape(len(predicted), len(annotated))


def _edges(record: Record, hits: np.ndarray | None) -> list[Edge]:
    edges = []
    for row, item in enumerate(record.get("relations", [])[:MAX_TRIPLES]):
        hit = None if hits is None else bool(hits[row].any())
        text = (
            ("✓ " if hit else "")
            + short(item["predicate"])
            + (f" {_score(record, item):.2f}" if "score" in item else "")
        )
        edges.append(Edge(item["subject"], item["object"], text, hit))
    return list(dict.fromkeys(edges))  # annotations often repeat a triple


def _cast(records: Sequence[Record]) -> list[dict[int, Actor]]:
    """Each record's drawn objects. One that matches an earlier record's takes its name and colour."""
    known: Record = {"image": "", "objects": []}
    identities = []
    for record in records:
        drawn = sorted({end for triple in _triples(record)[:MAX_TRIPLES] for end in triple[:2]})
        overlaps = _overlaps(record, known)[drawn]
        identity = {}
        while overlaps.any():
            row, match = divmod(int(overlaps.argmax()), overlaps.shape[1])
            identity[drawn[row]] = match
            overlaps[row] = overlaps[:, match] = 0
        for index in sorted(set(drawn) - set(identity)):
            identity[index] = len(known["objects"])
            known["objects"].append(record["objects"][index])
        identities.append(identity)
    labels = [short(item["label"]) for item in known["objects"]]
    totals = Counter(labels)
    names = [f"{text} {labels[:n].count(text) + 1}" if totals[text] > 1 else text for n, text in enumerate(labels)]
    return [
        {
            index: Actor(names[number], _COLOURS[number % len(_COLOURS)], np.array(record["objects"][index]["box"]))
            for index, number in identity.items()
        }
        for record, identity in zip(records, identities, strict=True)
    ]
