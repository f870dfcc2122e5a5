"""Writing tables that pandas and spreadsheets both read as written."""

import re
from pathlib import Path

import pandas as pd

from sgg.files.atomic import replacing


def as_text(cell: object) -> object:
    """A spreadsheet would run a label such as "=1+1" as a formula, and DVC's plots page one with "</script>"."""
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"(?i)<(?=/script|!--)", r"<\\", cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def write_csv(table: pd.DataFrame, path: Path) -> None:
    text = {str(name): table[name].map(as_text) for name in table.select_dtypes(exclude="number")}
    with replacing(path) as temporary:
        table.assign(**text).rename(columns=as_text).to_csv(temporary, index=False)
