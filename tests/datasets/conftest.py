import json

import pytest
from PIL import Image

from sgg.datasets.prepare import prepare
from sgg.datasets.prepared import load_prepared
from sgg.workspace import Workspace


class Desk:
    """A workspace in a scratch folder, with the source under `source/`."""

    def __init__(self, folder):
        self.folder, self.source, self.data = folder, folder / "source", folder / "data"
        self.source.mkdir(parents=True)
        (folder / "params.yaml").write_text("data: {format: scenes, source: source/scenes.jsonl}")

    def workspace(self, **data):
        return Workspace.open(self.folder, {"data": data} if data else {})

    def prepare(self, **data):
        """The prepared dataset."""
        prepare(self.workspace(**data))
        return load_prepared(self.workspace(**data))

    def path(self, name):
        (self.source / name).parent.mkdir(parents=True, exist_ok=True)
        return self.source / name

    def json(self, name, value):
        self.path(name).write_text(json.dumps(value))

    def photo(self, name, size=(100, 80), colour="red", **options):
        Image.new("RGB", size, colour).save(self.path(name), **options)

    def scenes(self, *scenes):
        """Write a scenes file, in which each scene is a man on a horse unless it says otherwise."""
        usual = {
            "split": "train",
            "width": 100,
            "height": 80,
            "objects": [{"label": "man", "box": [10, 5, 40, 60]}, {"label": "horse", "box": [0, 30, 90, 80]}],
            "relations": [{"subject": 0, "predicate": "riding", "object": 1}],
        }
        lines = [json.dumps({"image": f"{number}.jpg", **usual, **scene}) for number, scene in enumerate(scenes)]
        self.path("scenes.jsonl").write_text("\n".join(lines))

    def written(self):
        return [json.loads(line) for line in (self.data / "scenes.jsonl").read_text().splitlines()]

    def outputs(self):
        files = [*self.data.glob("*.json*"), *self.data.glob("arrays/*")]
        return {path.name: path.read_bytes() for path in files if not path.name.startswith(".")}

    def change(self, words):
        """The count and examples of the one reported change that has these words."""
        changes = json.loads((self.data / "summary.json").read_text())["changes"]
        [change] = [change for kind, change in changes.items() if words in kind]
        return change["count"], change["examples"]


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "workspace")
