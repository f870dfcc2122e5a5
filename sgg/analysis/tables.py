"""The tables of an analysis, from its row for each annotated triple."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sgg.analysis.diagnosis import OUTCOMES, Outcome
from sgg.evaluation.results import Results

_HIT = OUTCOMES[Outcome.HIT]
_PAIR = ["place", "subject_box", "object_box"]


def causes(triples: pd.DataFrame, results: Results, k: int) -> pd.DataFrame:
    """Each outcome's triples, and the recalls if they were hits, as far as each pair has one best predicate."""
    lines, pairs = [], triples.groupby(_PAIR).ngroup().to_numpy()
    free = ~np.isin(pairs, pairs[results.hits(k)])
    for outcome in (_HIT, *OUTCOMES[:-1]):
        own = (triples["outcome"] == outcome).to_numpy()
        chosen = np.zeros(len(pairs), np.int64)
        chosen[pairs[own & free]] = results.predicates[own & free]
        mended = replace(results, ranks=np.where(own & (chosen[pairs] == results.predicates), 0, results.ranks))
        recalls = {f"{key} if mended": mended.metric(key) for key in (f"R@{k}", f"mR@{k}")}
        lines.append({"outcome": outcome, "triples": int(own.sum()), "percent": 100 * own.mean(), **recalls})
    return pd.DataFrame(lines)


def shares_by(triples: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each value of the column: its triples, the percentage that is hit, and that of each cause."""
    counts = triples.groupby([column, "outcome"], observed=True).size().unstack(fill_value=0)
    counts = counts.set_axis(list(counts.columns), axis=1).reindex(columns=[_HIT, *OUTCOMES[:-1]], fill_value=0)
    shares = (100 * counts.div(counts.sum(axis=1), axis=0)).rename(columns={_HIT: "recall"})
    return pd.concat([counts.sum(axis=1).rename("triples"), shares], axis=1).reset_index().astype({column: str})


def breakdown(triples: pd.DataFrame) -> pd.DataFrame:
    tables = {
        column: shares_by(triples, column).rename(columns={column: "group"}) for column in ("frequency", "size", "seen")
    }
    return pd.concat(tables, names=["by"]).reset_index("by").reset_index(drop=True)


def predicates(triples: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The most frequent in training first."""
    counts = pd.DataFrame({"predicate": results.predicate_names, "train_count": results.train_counts})
    table = counts.merge(shares_by(triples, "predicate"), on="predicate")
    return table.sort_values(["train_count", "predicate"], ascending=[False, True], ignore_index=True)


def confusions(triples: pd.DataFrame) -> pd.DataFrame:
    """Among the triples whose boxes and labels were found. `also annotated` counts pairs that have both predicates."""
    annotated = pd.MultiIndex.from_frame(triples[[*_PAIR, "predicate"]])
    found = triples.assign(both=pd.MultiIndex.from_frame(triples[[*_PAIR, "taken_for"]]).isin(annotated))
    table = found.groupby(["predicate", "taken_for"], observed=True).agg(triples=("both", "size"), both=("both", "sum"))
    table["percent"] = 100 * table["triples"] / table.groupby("predicate", observed=True)["triples"].transform("sum")
    table = table.reset_index().astype({"predicate": str, "taken_for": str}).rename(columns={"both": "also annotated"})
    return table.sort_values("triples", ascending=False, kind="stable", ignore_index=True)


def images(triples: pd.DataFrame) -> pd.DataFrame:
    """By their place in the split."""
    grouped = triples.assign(hit=triples["outcome"] == _HIT).groupby("place")
    table = grouped.agg(image=("image", "first"), triples=("hit", "size"), hits=("hit", "sum"))
    return table.assign(recall=100 * table["hits"] / table["triples"]).reset_index()


def differences(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """For each predicate, the triples that both runs hit, one alone or neither. The most disagreement first."""
    here, there = (own["outcome"] == _HIT for own in (ours, theirs))
    kinds = {
        "both": here & there,
        "only this run": here & ~there,
        "only the other": there & ~here,
        "neither": ~here & ~there,
    }
    table = pd.DataFrame(kinds).groupby(ours["predicate"], observed=True).sum()
    order = np.argsort(-(table["only this run"] + table["only the other"]).to_numpy(), kind="stable")
    return table.iloc[order].reset_index().astype({"predicate": str})


def calibration_errors(calibration: pd.DataFrame) -> dict[str, float]:
    """The expected calibration error of each kind of score, in points."""
    return {
        str(kind): float(np.average((own["score"] - own["right"]).abs(), weights=own["count"]))
        for kind, own in calibration.groupby("kind")
    }
