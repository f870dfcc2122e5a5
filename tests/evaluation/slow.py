"""The metrics as their definitions read, with loops and nothing from sgg."""

from statistics import mean

import numpy as np


def iou(a, b):
    a, b = list(map(float, a)), list(map(float, b))
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def candidate_lists(scene, prediction, names, vrd, k, n):
    table = dict(zip(map(tuple, prediction.pairs.tolist()), prediction.probabilities, strict=True))
    annotated = [(s, o) for s, o, _ in scene.relations.tolist()]
    offers = []
    for s, o in sorted(pair for pair in (annotated if vrd else table) if pair in table):
        row = table[s, o]
        if vrd and row[1:].any():
            row = (row.astype(float) / sum(map(float, row[1:]))).astype(np.float32)
        best_first = sorted(range(1, len(names)), key=lambda p, row=row: (-row[p], names[p]))
        offers.append([(s, o, p, prediction.scores[s] * prediction.scores[o] * row[p]) for p in best_first])
    offers.sort(key=lambda offer: -offer[0][3])
    everything = [triple for offer in offers for triple in sorted(offer, key=lambda triple: names[triple[2]])]
    return {
        "": [offer[0] for offer in offers][:k],
        "ng": sorted(everything, key=lambda triple: -triple[3])[:k],
        "A": [offer[0] for offer in offers if offer[0][:2] in annotated][:k],
        f"top{n}_": [triple for offer in offers for triple in offer[:n]][: n * k],
    }


def hit_rows(scene, prediction, candidates, one_to_one):
    hit = set()
    for s, o, p, _ in candidates:
        matches = {}
        for row, (a, b, q) in enumerate(scene.relations.tolist()):
            overlap = min(iou(prediction.boxes[s], scene.boxes[a]), iou(prediction.boxes[o], scene.boxes[b]))
            same = (prediction.labels[s], prediction.labels[o], p) == (scene.labels[a], scene.labels[b], q)
            if same and overlap >= 0.5 and row not in hit:
                matches[row] = overlap
        hit |= {max(matches, key=matches.get)} if one_to_one and matches else set(matches)
    return hit


def metrics(scenes, predictions, task, vrd, k, n):
    def classes(scene):
        return [(scene.labels[s], scene.labels[o], p) for s, o, p in scene.relations.tolist()]

    seen = {triple for image in scenes.images("train") for triple in classes(scenes[image])}
    outcomes = {name: [] for name in ("", "ng", "A", f"top{n}_")}
    for image in scenes.images("test"):
        scene, prediction = scenes[image], predictions.get(image)
        lists = candidate_lists(scene, prediction, scenes.vocabulary.predicates, vrd, k, n) if prediction else {}
        for name, images in outcomes.items():
            hit = hit_rows(scene, prediction, lists.get(name, []), vrd)
            images.append([(triple, row in hit) for row, triple in enumerate(classes(scene))])

    def recall(name, counts=lambda triple: True, pooled=vrd):
        images = [hits for rows in outcomes[name] if (hits := [hit for triple, hit in rows if counts(triple)])]
        values = [hit for hits in images for hit in hits] if pooled else [mean(hits) for hits in images]
        return 100 * mean(values) if values else None

    def mean_recall(name):
        values = [recall(name, lambda triple, p=p: triple[2] == p) for p in range(len(scenes.vocabulary.predicates))]
        values = [value for value in values if value is not None]
        return mean(values) if values else None

    result = {} if task == "sgdet" else {"A": recall("A", pooled=True)}
    for name in ("", "ng", f"top{n}_"):
        result |= {f"{name}R": recall(name), f"{name}mR": mean_recall(name)}
    for name in ("", "ng"):
        result[f"{name}zR"] = recall(name, lambda triple: triple not in seen)
    result["F"] = result["R"] and 2 * result["R"] * result["mR"] / (result["R"] + result["mR"])
    return {f"{name}@{k}": value for name, value in result.items()}
