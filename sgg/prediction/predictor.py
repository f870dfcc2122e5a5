"""A trained run with its frozen networks. Features take the same precision and rounding as in the cache."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from sgg.cache.store import SOURCE_SETTINGS, StoreInfo
from sgg.errors import UserError
from sgg.evaluation.export import graph_record
from sgg.evaluation.ranking import Prediction, top_triples
from sgg.files.images import image_size
from sgg.pipeline.features.extractor import Extracted, Extractor, Request
from sgg.pipeline.networks.weights import locate
from sgg.runtime.devices import pick_device
from sgg.runtime.user_code import Source, name_classes
from sgg.settings.overrides import validate
from sgg.settings.sections import ExtractSettings, Settings
from sgg.structures.boxes import clip
from sgg.structures.records import Record
from sgg.structures.scenes import Scenes, normal_name
from sgg.trainer.data.batch import Candidates
from sgg.trainer.data.block import Block
from sgg.trainer.engine.inference import predict_batch
from sgg.trainer.model.spec import Spec
from sgg.trainer.runs.folder import Run, portable
from sgg.trainer.runs.restore import load_system, trusted_sources
from sgg.workspace import Workspace, resolve


class ImageInput(NamedTuple):
    path: Path
    name: str
    """Its `image` in the graph."""
    scene: Record | None = None
    """Its annotated objects, which PredCls and SGCls need."""


class Predictor:
    def __init__(
        self,
        run: str | Path,
        weights: str | Path | None = None,
        backbone: str | Path | None = None,
        code: Collection[str | type] = (),
        device: str = "auto",
    ) -> None:
        """`weights` and `backbone` relocate the frozen networks. `code` has your classes that the run may use."""
        self.run = Run.open(Path(run))
        self.task, self.vocabulary = self.run.info.train.task, self.run.priors.vocabulary
        # The workspace that holds the run, if it still lies in one; then the places of a moved run.
        self._homes = [self.run.folder.resolve().parent.parent, Path.cwd(), self.run.folder.resolve()]
        target = pick_device(validate(Settings, {"device": device}, "--device").device)
        given: dict[str, Source] = {}
        named = name_classes(list(code), Path.cwd(), given)
        sources = trusted_sources(self.run, named, Path.cwd(), given)
        home = next(
            (home for home in self._homes if all(resolve(n, home).exists() for n in self.run.info.files)), Path()
        )
        self.system = load_system(self.run, Spec.of(self.run.info.train, sources.__getitem__), home, target)
        self.extractor = None
        if (weights or backbone) and not self.run.info.store:
            raise UserError(f"{run} was trained without photos, so --weights and --backbone would have no effect")
        if backbone and not self.run.info.extract.backbone:
            raise UserError(f"{run} uses no backbone; name its detector's weights with --weights")
        if store := self.run.info.store:
            with TemporaryDirectory() as folder:
                settings, home = self._find_networks(store, Path(folder), weights, backbone)
                self.extractor = Extractor(settings, home, target, store.precision)

    def _find_networks(
        self, store: StoreInfo, scratch: Path, weights: str | Path | None, backbone: str | Path | None
    ) -> tuple[ExtractSettings, Path]:
        settings, changes = self.run.info.extract, {}
        with suppress(UserError):  # a run keeps no absolute path, but its workspace may still name the same files
            current = Workspace.open(self._homes[0]).settings.extract
            if portable(current).model_dump(include=SOURCE_SETTINGS) == settings.model_dump(include=SOURCE_SETTINGS):
                changes = current.model_dump(include=SOURCE_SETTINGS)
        kind = (settings.detector or "").partition(":")[0]
        if store.detector_config:
            (scratch / "config.yaml").write_text(store.detector_config)
            changes["detector"] = f"{kind}:{scratch / 'config.yaml'}"
        if weights and kind:
            path = Path(weights).resolve()
            changes |= {"weights": str(path)} if store.detector_config else {"detector": f"{kind}:{path}"}
        if folder := backbone or (None if kind else weights):
            changes["backbone"] = f"hf:{Path(folder).resolve()}"
        settings = settings.model_copy(update=changes)
        problems: list[str] = []
        for home in dict.fromkeys(self._homes):
            try:
                if locate(settings, home).fingerprint() == store.weights:
                    return settings, home
                problems.insert(0, "the weights found are not those that it was trained on")
            except UserError as error:
                problems.append(str(error).partition("; ")[0])
        raise UserError(f"{self.run.folder} needs {self.run.info.features}, but {problems[0]}; pass --weights")

    def __call__(self, photo: str | Path, scene: Record | None = None, top: int = 20, min_score: float = 0.0) -> Record:
        """One image's graph: all of its objects, and its best triples."""
        [(_, graph)] = self.graphs([ImageInput(Path(photo), str(photo), scene)], top, min_score)
        if isinstance(graph, UserError):
            raise graph
        return graph

    def upright(self, image: ImageInput) -> bool:
        """Boxes from a scenes file are in the frame of the run's dataset. A bare image is as a viewer shows it."""
        return self.run.info.upright or image.scene is None

    def graphs(
        self, images: Sequence[ImageInput], top: int = 20, min_score: float = 0.0
    ) -> Iterator[tuple[int, Record | UserError]]:
        """Each image's position, in any order, with its graph or the reason why it has none."""
        if self.task.gives_boxes and any(image.scene is None for image in images):
            raise UserError(
                f"{self.run.folder} is a {self.task} run, which takes its boxes from a scenes file. "
                "For bare photos, set extract.detector, extract.boxes=[annotated,detected] and train.task=sgdet "
                "in params.yaml, then run `sgg extract`, `sgg stats` and `sgg train`"
            )
        numbers, requests = [], []
        for number, image in enumerate(images):
            try:
                requests.append(self._request(image))
                numbers.append(number)
            except UserError as error:
                yield number, error
        blind = (Extracted(request.size or (0, 0), None, None) for request in requests)
        for position, extracted in self.extractor.run(requests) if self.extractor else enumerate(blind):
            image = images[numbers[position]]
            if isinstance(extracted, UserError):
                yield numbers[position], extracted
                continue
            prediction = self._predict(image, requests[position], extracted)
            triples = top_triples(prediction, self.vocabulary.predicates, top, min_score)
            yield (
                numbers[position],
                graph_record(prediction, triples, self.vocabulary, image.name, np.array(extracted.size)),
            )

    def _request(self, image: ImageInput) -> Request:
        scene, detected, upright = image.scene, not self.task.gives_boxes, self.upright(image)
        if scene is None:
            return Request(image.path, None, upright, None, False, True, False)
        width, height = scene.get("width"), scene.get("height")
        size = (width, height) if width and height else image_size(image.path, upright)
        for item in scene["objects"] if self.task.gives_labels else []:
            if normal_name(item["label"]) not in self.vocabulary.class_ids:
                raise UserError(f"{image.name}: the run does not know the class {item['label']!r}")
        boxes = clip(np.array([item["box"] for item in scene["objects"]], np.float32).reshape(-1, 4), np.array(size))
        return Request(image.path, size, upright, None if detected else boxes, not detected, detected, False)

    def _predict(self, image: ImageInput, request: Request, extracted: Extracted) -> Prediction:
        features = extracted.detected if request.detected else extracted.annotated
        boxes = np.empty((0, 4), np.float32) if request.boxes is None else request.boxes
        if not len(features.roi if features else boxes):
            nothing = np.empty((0, len(self.vocabulary.predicates)), np.float32)
            return Prediction(boxes, np.empty(0, int), np.empty(0), np.empty((0, 2), int), nothing)
        objects = image.scene["objects"] if image.scene and self.task.gives_labels else []
        labels = np.array([self.vocabulary.class_ids[normal_name(item["label"])] for item in objects], np.int32)
        scene = Scenes.of_one(self.vocabulary, extracted.size, boxes, labels)
        block = features and Block.of(features, np.array([[len(rows) for rows in features]]))
        found = Candidates.of(np.array([-1]), scene, self.task, block, np.zeros(1, int))
        return predict_batch(self.system, found.batch().gather(block))[0]
