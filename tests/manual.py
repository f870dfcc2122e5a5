"""The examples in the docs."""

import re

from tests.commands import ROOT


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def commands(block: str) -> list[str]:
    """Without the leading `sgg`."""
    return re.findall(r"^sgg (.*)", block.replace("\\\n", ""), re.M)
