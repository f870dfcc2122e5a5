"""The error that means a user's mistake, and the limits past which input is refused. Any other exception is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_BOXES = 1_000
"""Boxes in one image. Work grows with their square."""

MAX_DETECTIONS = 300
"""Detections that one image keeps."""

MAX_CLASSES = 20_000
MAX_PREDICATES = 2_000

MAX_PIXELS = 100_000_000
"""Pixels in one image."""

MAX_LINE_BYTES = 128 * 2**20
"""One line of a scenes, predictions or word-vector file. The predictions for `MAX_BOXES` boxes take about 70 MB."""

MAX_YAML_BYTES = 2**20
"""A settings or study file."""

MAX_CELLS = 10_000
"""Rows times seeds in a study."""


class UserError(Exception):
    """One line that names the file, the place and the fix. The command line prints it and exits with status 2."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or else all of them."""
    known = list(choices)
    nearest = get_close_matches(word, known, n=1) or get_close_matches(word.lower(), known, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(known) or 'nothing'}"


def first_line(error: BaseException) -> str:
    """A library's message, short enough to end one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def check_format(found: object, latest: int, what: object) -> None:
    """Refuse stored data whose format version this release does not read."""
    if found not in range(1, latest + 1):
        raise UserError(f"{what} has format version {found}, and this sgg reads up to version {latest}; upgrade sgg")
