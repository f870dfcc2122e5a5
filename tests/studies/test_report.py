import re

import numpy as np
import pandas as pd
import pytest
import yaml

import sgg
from sgg.reports.markup import LATEX_PREAMBLE, latex, to_markdown
from sgg.studies.intervals import compare
from sgg.trainer.engine.examples import most_different
from tests.pages import HOSTILE, add_photos, compiled, needs_browser, needs_latex, opened

METRICS = ["R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100"]


def study(workspace, **values):
    (workspace.folder / "mine.yaml").write_text(yaml.safe_dump({"seeds": 2} | values))
    return sgg.ablate(workspace, "mine.yaml")


def test_names_stay_text_in_markdown():
    assert r"| \[a\](b) \<i\> x\|y z |" in to_markdown(pd.DataFrame({"Row": ["[a](b) <i> x|y\nz"]}), "")


@needs_latex
def test_any_text_compiles_and_stays_text(tmp_path):
    words = [
        r"\input{f} 5% $_ #~^",
        "μ ≥ 0.3 ± Δ",
        "Café ą «ð» „so“",
        "杯子",
        "стол",
        "😀",
        "a\x1b[31mb",
        "x\u0301 ?` --",
    ]
    (tmp_path / "words.tex").write_text("\n\n".join([LATEX_PREAMBLE, *map(latex, words)]), encoding="utf-8")
    text = compiled(tmp_path, "words")
    assert r"\input{f} 5% $" in text and "≥ 0.3" in text and "[U+676F][U+5B50]" in text


@needs_latex
def test_the_tables_have_tasks_over_metrics_and_fit_a_two_column_page(small):
    variants = [
        {"name": "FREQ", "set": {"train.head": "freq"}},
        {"name": "ours", "latex": r"\textsc{Ours}", "set": {"eval.logits": "all"}},
        {"name": HOSTILE, "set": {"train.debias": ["logit-adjust"]}, "baseline": ["ours", "FREQ"]},
    ]
    outcome = study(small, variants=variants, grid={"train.task": ["predcls", "sgcls", "sgdet"]}, metrics=METRICS)
    source, folder = outcome.report.with_name("results.tex").read_text(), outcome.report.parent
    text = compiled(folder, "results", "intervals")
    assert all(task in text for task in ("PredCls", "SGCls", "SGDet", "<script>")) and r"\textsc{Ours} &" in source

    first = [line.split(" & ") for line in source.splitlines() if line.endswith(r"\\") and "$" in line][:3]
    means = outcome.table.query("task == 'predcls'")["R@50"].round(1)
    assert [r"\mathbf" in line[-5] for line in first] == (means == means.max()).tolist()
    marked = outcome.table.filter(like="verdict").isin(["better", "worse"]).sum().sum()
    assert len(re.findall(r"\^\{\\(up|down)arrow", source)) == marked
    assert len(outcome.differences) == 3 * 3 * len(METRICS)
    for low, high in outcome.differences[["low", "high"]].to_numpy():
        assert f"[{low:+.1f}, {high:+.1f}]" in (folder / "intervals.tex").read_text()

    twins = [variants[1], variants[1] | {"name": "twin"}]
    assert study(small, variants=twins).report.with_name("results.tex").read_text().count("\n" + r"\textsc{Ours}") == 2
    study(small, variants=variants[:2], grid={"train.task": ["predcls", "sgcls", "sgdet"]}, metrics=METRICS[1::3])
    text = compiled(folder, "results")
    assert re.search(r"PredCls +SGCls +SGDet\s+Method( +R@50 +mR@50){3}", text) and "baseline is FREQ" in " ".join(
        text.split()
    )


@needs_browser
def test_the_report_shows_every_part_in_a_browser_and_loads_and_runs_nothing(small):
    add_photos(small)
    sgg.extract(small.override({"extract.grid": 7}))
    variants = [{"name": "plain"}, {"name": HOSTILE, "set": {"train.modules": ["lam"], "train.debias": ["tde"]}}]
    report = study(small, base={"extract.grid": 7}, variants=variants, metrics=[*METRICS, "F@50", "ngR@50"]).report
    assert pd.read_csv(report.with_name("results.csv"))["row"][1] == f"'{HOSTILE}".replace("</", "<\\/")
    with opened(report) as page:
        assert page.title() == "mine" and page.locator("#results tbody th").nth(1).inner_text() == HOSTILE
        assert "width=16" in (shared := page.locator("#shared").inner_text()) and "modules" not in shared
        assert page.locator("h2").all_inner_texts() == [
            "Settings",
            "Recall against mean recall",
            "Gain for each predicate",
            "The rarest predicates",
            "Training curves",
            "Examples",
            "Language attention",
        ]
    assert [path.read_bytes()[:4] for path in report.parent.glob("figures/*")] == [b"%PDF"] * 4


def test_finished_runs_compare_as_a_studys_rows_do(small):
    for head in ("product", "mlp"):
        for seed in (0, 1):
            sgg.train(small.override({"train": {"head": head, "seed": seed}}), f"{head}-{seed}")
    found = sgg.compare(small, ["product-0", "mlp-0", "runs/product-1", "mlp-1"]).table
    expected = sgg.ablate(small, "heads", {"train.head": ["product", "mlp"]}, seeds=2).table
    assert found["row"].tolist() == ["product", "mlp"] and found["R@50 low"].notna().tolist() == [False, True]
    pd.testing.assert_frame_equal(found.filter(like="R@50"), expected.filter(like="R@50"))

    single = sgg.compare(small, ["product-0", "mlp-0"], metrics=["R@20"])
    ours, theirs = (sgg.evaluate(small, name).results for name in ("mlp-0", "product-0"))
    gains = np.subtract(*(100 * own.tally(own.recalls["R@20"][0]).recalls for own in (ours, theirs)))
    assert "not other seeds" in single.verdict and compare([ours], [theirs], "R@20").low is None
    paired = pytest.importorskip("scipy.stats").ttest_1samp(gains, 0).confidence_interval()
    assert gains.std() and single.differences.loc[0, ["low", "high"]].tolist() == pytest.approx(paired)
    for runs, name, message in (
        (["mlp-0", "mlp-1"], "x", "more than their seed"),
        (["mlp-0", "product-0"], "heads", "a study's"),
    ):
        with pytest.raises(sgg.UserError, match=message):
            sgg.compare(small, runs, name)

    hits = np.bincount(ours.images, ours.hits(20).astype(int) - theirs.hits(20))
    assert sorted(order := most_different(theirs, ours, 20)) == np.flatnonzero(hits).tolist()
    assert hits[order[0]] == (hits.max() if hits.max() > 0 else hits.min())


def test_a_report_replaces_only_its_own_files(small):
    (folder := small.folder / "reports" / "mine").mkdir(parents=True)
    (folder / "results.tex").write_text("my own")
    with pytest.raises(sgg.UserError, match=r"results\.tex, which it did not write"):
        study(small, variants=[{"name": "a"}])
    (folder / "figures").mkdir()
    mine = (folder / "results.tex").rename(folder / "figures" / "recall-predcls-final.pdf")
    study(small, grid={"train.head": ["freq", "mlp"]}), study(small, variants=[{"name": "a"}])
    assert mine.read_text() == "my own" and not list(folder.glob("figures/gain*"))
