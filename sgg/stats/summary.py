"""The priors as tables and a plot."""

from pathlib import Path

import numpy as np
import pandas as pd

from sgg.errors import UserError, suggestion
from sgg.files.atomic import write_json
from sgg.files.tables import write_csv
from sgg.stats.priors import FORMAT, Priors, normalised
from sgg.structures.scenes import normal_name


def _frequencies(column: str, names: tuple[str, ...], counts: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame({column: names[1:], "count": counts[1:], "share": normalised(counts[1:])})
    return table.sort_values("count", ascending=False, kind="stable")


def predicate_table(priors: Priors) -> pd.DataFrame:
    return _frequencies("predicate", priors.vocabulary.predicates, priors.predicate_counts)


def pair_table(priors: Priors, subject: str, object_: str) -> pd.DataFrame:
    """One class pair's priors, most likely predicate first (LANDMARK Fig. 4)."""
    import torch

    from sgg.stats.pair_priors import FrequencyPrior, JointPrior

    ids = priors.vocabulary.class_ids
    for name in (subject, object_):
        if normal_name(name) not in ids:
            raise UserError(f"there is no class {name!r}; {suggestion(normal_name(name), ids):.200}")
    first, second = ids[normal_name(subject)], ids[normal_name(object_)]
    frequency, pair = FrequencyPrior(priors), torch.tensor([[first], [second]])
    columns = {
        "predicate": priors.vocabulary.predicates,
        "count": frequency.counts(*pair)[0].long().numpy(),
        "frequency": frequency(*pair)[0].double().numpy(),
        "subject marginal": normalised(priors.subject_counts[first]),
        "object marginal": normalised(priors.object_counts[second]),
        "joint": JointPrior(priors)(*pair)[0].double().numpy(),
    }
    return pd.DataFrame(columns).sort_values(["joint", "frequency"], ascending=False)


def write_summary(priors: Priors, folder: Path) -> None:
    classes, predicates = np.array(priors.vocabulary.classes, object), np.array(priors.vocabulary.predicates, object)
    table = predicate_table(priors)
    write_csv(table, folder / "predicates.csv")
    write_csv(_frequencies("class", priors.vocabulary.classes, priors.class_counts), folder / "classes.csv")
    subject, object_, predicate = priors.triples.T
    triples = {"subject": classes[subject], "predicate": predicates[predicate], "object": classes[object_]}
    write_csv(pd.DataFrame({**triples, "count": priors.triple_counts}), folder / "triples.csv")
    label, predicate = np.nonzero(priors.subject_counts + priors.object_counts)
    by_role = {
        "class": classes[label],
        "predicate": predicates[predicate],
        "as subject": normalised(priors.subject_counts)[label, predicate],
        "as object": normalised(priors.object_counts)[label, predicate],
    }
    write_csv(pd.DataFrame(by_role), folder / "marginals.csv")
    metrics = {
        "format": FORMAT,
        "relations": int(table["count"].sum()),
        "seen_triples": len(priors.seen_triples),
        "top_predicate_share": round(100 * float(table["share"].iloc[0]), 2),
        "cluster_purity": round(100 * float(np.mean(priors.clusters == priors.sample[:, 3])), 2),
    }
    write_json(folder / "summary.json", metrics)
    from sgg.drawing.fonts import chart_fonts

    with chart_fonts(table["predicate"]):
        _plot_long_tail(table, folder / "long_tail.png")


def _plot_long_tail(table: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    named = len(table) <= 80
    figure = Figure(figsize=(min(13, max(6, 0.17 * len(table) + 2)), 4), layout="constrained")
    axes = figure.subplots()
    ranks = np.arange(1, len(table) + 1)
    axes.bar(ranks, table["count"], width=0.8 if named else 1, color="#3b6ea5", log=True)
    if named:
        names = [f"{name:.30}" for name in table["predicate"]]
        axes.set_xticks(ranks, names, rotation=60, ha="right", rotation_mode="anchor", parse_math=False, fontsize=9)
    axes.set(title="Predicates in the training split", ylabel="relations (log scale)", xlabel="" if named else "rank")
    axes.set(xlim=(0.3, len(table) + 0.7), ylim=(0.7, None))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
