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


def open_images(scenes, predictions):
    names, listed, hits, totals = scenes.vocabulary.predicates, [], 0, {}
    for image in scenes.images("test"):
        scene, prediction = scenes[image], predictions.get(image)
        for p in scene.relations[:, 2].tolist():
            totals[p] = totals.get(p, 0) + 1
        if prediction and len(scene.relations):
            offers = candidate_lists(scene, prediction, names, False, 10**6, 2)["top2_"]
            place = {triple[:2]: number // 2 for number, triple in enumerate(offers)}
            best = sorted(offers, key=lambda triple: (-triple[3], place[triple[:2]], names[triple[2]]))[:100]
            best = [triple for triple in best if triple[3] > 1e-5]
            hits += len(hit_rows(scene, prediction, best[:50], False))
            listed += [(image, triple) for triple in best]

    def enclosing(a, b):
        return [min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])]

    def average_precision(predicate, phrase):
        taken, outcomes = set(), []
        for image, (s, o, _, _) in sorted(
            (own for own in listed if own[1][2] == predicate), key=lambda own: -own[1][3]
        ):
            scene, found, overlaps = scenes[image], predictions[image], {None: 0}
            for row, (a, b, q) in enumerate(scene.relations.tolist()):
                if (found.labels[s], found.labels[o], predicate) == (scene.labels[a], scene.labels[b], q):
                    ours, theirs = (found.boxes[s], found.boxes[o]), (scene.boxes[a], scene.boxes[b])
                    overlaps[row] = iou(enclosing(*ours), enclosing(*theirs)) if phrase else min(map(iou, ours, theirs))
            row = max(overlaps, key=overlaps.get)
            outcomes.append(overlaps[row] > 0.5 and (image, row) not in taken)
            taken |= {(image, row)} if outcomes[-1] else set()
        precisions = [sum(outcomes[: n + 1]) / (n + 1) for n in range(len(outcomes))]
        return sum(max(precisions[n:]) for n, true in enumerate(outcomes) if true) / totals[predicate]

    if not (total := sum(totals.values())):
        return dict.fromkeys(["R@50", "wmAP_rel", "wmAP_phr", "score_wtd"])
    recall = 100 * hits / total
    rel, phr = (100 * sum(average_precision(p, kind) * n for p, n in totals.items()) / total for kind in (False, True))
    return {"R@50": recall, "wmAP_rel": rel, "wmAP_phr": phr, "score_wtd": 0.2 * recall + 0.4 * rel + 0.4 * phr}
