"""Users' text, as text, in Markdown and in LaTeX."""

import re
import unicodedata

import pandas as pd

LATEX_PREAMBLE = r"""% Needs the packages booktabs and graphicx.
% A character that pdfLaTeX is not set up for prints as its number. XeLaTeX and LuaLaTeX take it from your font.
\providecommand{\sggchar}[2]{\ifdefined\Umathcode#1\else
  \ifcsname u8:\detokenize{#1}\endcsname#1\else{[}U+#2{]}\fi\fi}"""

_ASCII = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # after \\ they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_SYMBOLS = {own: unicodedata.name(own).split()[-1].lower().replace("lamda", "lambda") for own in _GREEK}
_SYMBOLS = {own: name.title() if own.isupper() else name for own, name in _SYMBOLS.items()}
_SYMBOLS |= {"µ": "mu", "±": "pm", "≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "∞": "infty", "∈": "in"}
_LAST_LATIN = "\u024f"


def _one_line(text: str) -> str:
    return " ".join("".join(own if own.isprintable() else " " for own in unicodedata.normalize("NFC", text)).split())


def _latex_character(character: str) -> str:
    if character.isascii():
        return _ASCII.get(character, character)
    if character in _SYMBOLS:
        return rf"\ensuremath{{\{_SYMBOLS[character]}}}"
    command = rf"\sggchar{{{character}}}{{{ord(character):04X}}}"
    if character > _LAST_LATIN and character not in "„‚‹›˛":  # noqa: RUF001
        return command
    return (
        rf"{{\ifdefined\Umathcode\else\fontencoding{{T1}}\selectfont\fi{command}}}"  # the default encoding lacks some
    )


def latex(text: str) -> str:
    """It needs `LATEX_PREAMBLE`."""
    return "".join(map(_latex_character, _one_line(text)))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", _one_line(text))


def to_markdown(table: pd.DataFrame, caption: str) -> str:
    header, *rows = ([_markdown(cell) for cell in row] for row in [table.columns, *table.to_numpy()])
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_markdown(caption)}\n"
