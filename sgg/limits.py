"""The largest input that sgg accepts. Anything larger is refused before work starts."""

MAX_BOXES = 300
"""Boxes in one image. Work grows with their square."""

MAX_CLASSES = 20_000
MAX_PREDICATES = 2_000

MAX_PIXELS = 100_000_000
"""Pixels in one photo."""

MAX_LINE_BYTES = 64 * 2**20
"""One line of a scenes, predictions or word-vector file."""

MAX_YAML_BYTES = 2**20
"""A settings or study file."""

MAX_CELLS = 10_000
"""Rows times seeds in a study."""
