import pandas as pd

from sgg.files.tables import write_csv


def test_formulas_become_text_and_negative_numbers_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"=name": ["=1+1", "@a", 'é, "b"'], "value": [-1.5, 2, 3]}), tmp_path / "a.csv")
    found = pd.read_csv(tmp_path / "a.csv").to_dict("list")
    assert found == {"'=name": ["'=1+1", "'@a", 'é, "b"'], "value": [-1.5, 2, 3]}
