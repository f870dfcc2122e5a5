import pandas as pd
from dvc_render import VegaRenderer

from sgg.files.tables import write_csv


def test_formulas_become_text_and_negative_numbers_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"=name": ["=1+1", "@a", 'é, "b"'], "value": [-1.5, 2, 3]}), tmp_path / "a.csv")
    found = pd.read_csv(tmp_path / "a.csv").to_dict("list")
    assert found == {"'=name": ["'=1+1", "'@a", 'é, "b"'], "value": [-1.5, 2, 3]}


def test_no_label_ends_the_script_of_dvcs_plots_page(tmp_path):
    write_csv(pd.DataFrame({"predicate": ["a</ScRiPt><b>", "<!--", "x < y"], "R@50": 1}), tmp_path / "val.csv")
    rows = pd.read_csv(tmp_path / "val.csv").to_dict("records")
    page = VegaRenderer(rows, "Recall", x="R@50", y="predicate").generate_html().lower()
    assert page.count("</script") == 1 and "<!--" not in page and "x < y" in page
