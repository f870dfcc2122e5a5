"""A run's curves while it trains: a CSV file that grows, and TensorBoard's events."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sgg.files.ownership import begins_with, claim
from sgg.files.tables import write_csv
from sgg.trainer.runs.contents import CURVES_HEADER

_SUFFIX = ".sgg"


class Monitor:
    """It writes beside the run, since an earlier run of that name stays whole until this one is."""

    def __init__(self, folder: Path, curves: Sequence[Mapping[str, Any]]) -> None:
        """`curves` has the epochs that a resumed run has finished."""
        from torch.utils.tensorboard import SummaryWriter

        self._path = folder / "curves.csv"
        claim(self._path, lambda path: begins_with(path, CURVES_HEADER), "move that, or choose another --name")
        if not curves:
            for stale in (self._path, *folder.glob(f"events.out.tfevents.*{_SUFFIX}")):
                stale.unlink(missing_ok=True)
        self._events = SummaryWriter(
            str(folder), purge_step=curves[-1]["step"] + 1 if curves else 0, filename_suffix=_SUFFIX
        )
        if not (ignored := folder / ".gitignore").exists():
            ignored.write_text(f"/.gitignore\n/curves.csv\n/*{_SUFFIX}\n")

    def step(self, step: int, values: Mapping[str, Any], group: str = "step") -> None:
        for name, value in values.items():
            if value is not None:
                self._events.add_scalar(f"{group}/{name}", value, step)
        self._events.flush()

    def epoch(self, curves: Sequence[Mapping[str, Any]]) -> None:
        write_csv(pd.DataFrame(curves), self._path)
        self.step(curves[-1]["step"], {name: own for name, own in curves[-1].items() if name != "step"}, "epoch")

    def close(self) -> None:
        self._events.close()
