"""The tally of what `sgg prepare` changed, dropped or found suspect."""

from dataclasses import dataclass, field

import numpy as np

_EXAMPLES = 3


@dataclass
class Change:
    count: int = 0
    examples: list[str] = field(default_factory=list)


class Changes:
    """Kinds and examples end up in a DVC output, so they name images and labels, never this machine's paths."""

    def __init__(self) -> None:
        self.kinds: dict[str, Change] = {}

    def note(self, kind: str, example: str, count: int = 1) -> None:
        change = self.kinds.setdefault(kind, Change())
        change.count += count
        if len(change.examples) < _EXAMPLES and example not in change.examples:
            change.examples.append(example)

    def note_images(self, kind: str, names: np.ndarray, images: np.ndarray) -> None:
        """One case for each entry of `images`: the position in `names` of the image where it occurred."""
        for image in np.unique(images)[:_EXAMPLES]:
            self.note(kind, names[image].decode(), count=0)
        if len(images):
            self.kinds[kind].count += len(images)
