"""`sgg init`: presets, and the files of a new workspace."""

from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
