"""python -m benchmarks [NAME...]: run benchmarks in a temporary folder, and print their figures."""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.photos import SCENES

ON_GENERATED_DATA = (
    "studies",
    "full_size",
    "heads",
    "analysis",
    "sgdet",
    "scaling",
    "satellite",
    "large_cache",
    "commands",
    "demo",
    "prepare",
    "evaluator",
)
ON_REAL_PHOTOS = ("waiting", "networks", "frames", "accuracy", "detections")
NAMES = (*ON_GENERATED_DATA, *ON_REAL_PHOTOS, "gpu")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        print(f"== {name}", flush=True)
        if name in ON_REAL_PHOTOS and not SCENES.exists():
            print(f"{SCENES} is missing, so nothing was measured; set SGG_TEST_DATA")
            continue
        with TemporaryDirectory() as scratch:
            figures = import_module(f"benchmarks.{name}").run(Path(scratch))
            for key, value in figures.items() if isinstance(figures, dict) else figures:
                print(f"{key:<72} {value:>12,.{5 if abs(value) < 1 else 2}f}", flush=True)
