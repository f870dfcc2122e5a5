"""`sgg export`: a run's backbone and relation model as one ONNX graph, checked against `Predictor`'s own."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sgg.console import quiet
from sgg.errors import UserError, first_line
from sgg.files.atomic import replacing
from sgg.files.ownership import claim
from sgg.pipeline.features.pooling import SummedAreas
from sgg.prediction.predictor import Predictor
from sgg.runtime.devices import use_fast_paths
from sgg.settings.sections import network_kind
from sgg.trainer.data.batch import Batch
from sgg.trainer.interface.graph import Layout

_TRIALS = ((200, 300, 5), (310, 170, 13), (120, 120, 2))
"""Height, width and boxes. The graph is traced on the first, and must agree on the others."""
_TOLERANCE = 0.02
_PRODUCER = "sgg"


class SceneGraph(nn.Module):
    """From [height, width, 3] uint8, [n, 4] boxes and [n] labels to [n, n, predicates] probabilities."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.system, extract, extractor = predictor.system, predictor.run.info.extract, predictor.extractor
        self.backbone: Any = extractor.exact[-1] if extractor and extract.has_features else None
        self.shape = extractor and extractor.shape

    def forward(self, image: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        size = torch.stack([torch.full([], side, dtype=torch.float32) for side in (image.shape[1], image.shape[0])])
        layout = _layout(torch.minimum(boxes.clamp(min=0), size.repeat(2)), size)
        batch = self._with_features(layout, labels, image, size) if self.shape else Batch(layout, labels)
        probabilities = self.system.postprocess.pair_probabilities(self.system.model(batch))
        count, predicates = boxes.shape[0], probabilities.shape[1]
        unrelated = (torch.arange(predicates) == 0).float().repeat(count, count, 1)
        return unrelated.index_put((layout.subjects, layout.objects), probabilities)

    def _with_features(self, layout: Layout, labels: Tensor, image: Tensor, size: Tensor) -> Batch:
        assert self.shape
        areas = SummedAreas(self._feature_map(image) if self.backbone else torch.zeros(1, 1, 1, 1))
        cells = torch.stack([torch.full([], side, dtype=torch.float32) for side in (areas.width, areas.height)])
        both = torch.stack([layout.at_subjects(layout.boxes), layout.at_objects(layout.boxes)])
        unions = torch.cat([both[..., :2].amin(0), both[..., 2:].amax(0)], dim=1)
        roi, unions, scene = (
            areas.pool(torch.zeros_like(own[:, 0], dtype=torch.long), own * (cells / size).repeat(2), self.shape.grid)
            for own in (layout.boxes, unions, F.pad(size, (2, 0))[None])
        )
        return Batch(layout, labels, roi, unions, torch.arange(unions.shape[0]), scene)

    def _feature_map(self, image: Tensor) -> Tensor:
        sizing = self.backbone.sizing
        width, height = sizing.resized((image.shape[1], image.shape[0]))
        mode = "bilinear" if sizing.resample == Image.Resampling.BILINEAR else "bicubic"
        pixels = F.interpolate(image.permute(2, 0, 1)[None].float(), (height, width), mode=mode, antialias=True)
        pixels = pixels.round().clamp(0, 255)
        return self.backbone.feature_map(
            (pixels - self.backbone.mean[:, None, None]) * self.backbone.gain[:, None, None]
        )


def _layout(boxes: Tensor, size: Tensor) -> Layout:
    """Of one image, with all its ordered pairs."""
    count = boxes.shape[0]
    rows, others = torch.arange(count)[:, None], torch.arange(count - 1)
    right_to_left = (boxes[:, 0] + boxes[:, 2]).argsort(descending=True)
    return Layout(
        boxes=boxes,
        sizes=size.expand(count, 2),
        image_of=torch.zeros(count, dtype=torch.long),
        subjects=rows.expand(count, count - 1).flatten(),
        objects=(others + (others >= rows)).flatten(),
        image_ids=torch.tensor([-1]),
        padded_rows=right_to_left[None],
        filled=torch.ones(1, count, dtype=torch.bool),
        padded_index=right_to_left.argsort(),
        pair_offsets=torch.arange(2) * count * (count - 1),
        most_pairs=count * (count - 1),
    )


def _trial(height: int, width: int, count: int, classes: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(count)
    image = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((width, height))
    boxes = np.sort(rng.random((count, 2, 2)), axis=1).reshape(-1, 4) * [width, height, width, height]
    return {"image": np.array(image), "boxes": boxes.astype(np.float32), "labels": rng.integers(1, classes, count)}


def export(predictor: Predictor | str | Path, out: str | Path) -> Path:
    """`predictor` may be a run's folder. A model that ONNX cannot hold with free sizes is refused."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError('exporting needs ONNX and its runtime: pip install "sgg-cache[onnx]"')
    import onnxruntime

    predictor = predictor if isinstance(predictor, Predictor) else Predictor(predictor, device="cpu")
    run, vocabulary, out = predictor.run, predictor.vocabulary, Path(out)
    if run.info.extract.has_features and network_kind(run.info.extract.backbone) in (None, "maps"):
        raise UserError(f"{run.folder} has no backbone to export; train it with one, as extract.backbone=hf:NAME")
    if predictor.system.device.type != "cpu":
        raise UserError('export takes a Predictor with device="cpu"')
    claim(out, _is_exported, "choose another --out")
    graph = SceneGraph(predictor).eval()
    use_fast_paths(graph, False)
    first, *others = (_trial(*trial, len(vocabulary.classes)) for trial in _TRIALS)
    refusal = f"{run.info.train.description} on {run.info.features} cannot be exported with free sizes"
    try:
        model = _traced(graph, first)
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        found = [session.run(None, trial)[0] for trial in others]
    except Exception as error:  # the exporter and the runtime have many error classes, and share no base
        cause = first_line(error.__cause__ or error)
        fixed = cause.startswith("Constraints violated")
        raise UserError(f"{refusal}: {'its code fixes one of them' if fixed else cause:.200}") from None
    for trial, probabilities in zip(others, found, strict=True):
        with torch.no_grad():
            expected = graph(*map(torch.from_numpy, trial.values())).numpy()
        if probabilities.shape != expected.shape or not np.abs(probabilities - expected).max() < _TOLERANCE:
            raise UserError(f"{refusal}: the graph gives other probabilities than the model")
    model.producer_name = _PRODUCER
    for key in ("classes", "predicates"):
        model.metadata_props.add(key=key, value=json.dumps(getattr(vocabulary, key)))
    with replacing(out) as temporary:
        temporary.write_bytes(model.SerializeToString())
    return out


def _traced(graph: SceneGraph, inputs: dict[str, np.ndarray]) -> Any:
    free = torch.export.Dim.DYNAMIC
    shapes = {"image": {0: free, 1: free}, "boxes": {0: free}, "labels": {0: free}}
    with quiet(), torch.no_grad():
        traced = torch.export.export(graph, tuple(map(torch.from_numpy, inputs.values())), dynamic_shapes=shapes)
        program = torch.onnx.export(
            traced,
            input_names=list(inputs),
            output_names=["predicates"],
            custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return model


def _stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """The exporter lacks it, although ONNX's TopK keeps ties in their order."""
    from onnxscript import opset18

    count: Any = opset18.Shape(values, start=dim, end=dim + 1 or None)
    return opset18.TopK(values, count, axis=dim, largest=descending)


def _is_exported(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_from_string(path.read_bytes()).producer_name == _PRODUCER
    except DecodeError:
        return False
