"""A trained run with its frozen networks. Features take the same precision and rounding as in the cache."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image

from sgg.cache.store import SOURCE_SETTINGS, StoreInfo
from sgg.errors import UserError
from sgg.evaluation.export import graph_record
from sgg.evaluation.ranking import Prediction, top_triples
from sgg.files.finding import name_as_text
from sgg.files.images import image_size, to_image
from sgg.pipeline.features.extractor import Extracted, Extractor, Request
from sgg.pipeline.networks.interface import Ready
from sgg.pipeline.networks.maps import find_map
from sgg.pipeline.networks.weights import locate
from sgg.prediction.objects import Objects
from sgg.runtime.devices import explaining_gpu_errors, pick_device
from sgg.runtime.user_code import Source, name_classes
from sgg.settings.overrides import validate
from sgg.settings.sections import ExtractSettings, Settings, network_kind
from sgg.structures.records import Record
from sgg.structures.scenes import Scenes
from sgg.trainer.data.batch import Candidates
from sgg.trainer.data.block import Block
from sgg.trainer.engine.inference import predict_batch
from sgg.trainer.engine.restore import load_system, require_trust, trusted_sources
from sgg.trainer.model.spec import Spec
from sgg.trainer.runs.folder import Run, portable
from sgg.workspace import Workspace, resolve


class ImageInput(NamedTuple):
    path: Path
    name: str
    """Its `image` in the graph."""
    scene: Record | None = None
    """Its annotated objects, which PredCls and SGCls need."""
    objects: Objects | None = None
    """Objects to use in any task."""
    pixels: Image.Image | None = None
    """In place of the file."""
    vetted: bool = False
    """Whether its scene's boxes were checked with their whole file."""


class Predictor:
    def __init__(
        self,
        run: str | Path,
        weights: str | Path | None = None,
        backbone: str | Path | None = None,
        code: Collection[str | type] = (),
        device: str = "auto",
        detections: int | None = None,
    ) -> None:
        """`weights` and `backbone` relocate the frozen networks. `code` has your classes that the run may use.

        `detections` is the most that an image keeps, in place of the run's `extract.detections`.
        """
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
        self.extractor, self._sources, self._maps = None, given, None
        for name in self.run.info.extract.own_networks:
            require_trust(self.run, name, named)
        if detections is not None and self.task.gives_boxes:
            raise UserError(f"{run} is a {self.task} run, which detects nothing, so --detections would have no effect")
        if (weights or backbone) and not self.run.info.store:
            raise UserError(f"{run} was trained without photos, so --weights and --backbone would have no effect")
        if backbone and not self.run.info.extract.backbone:
            raise UserError(f"{run} uses no backbone; name its detector's weights with --weights")
        if store := self.run.info.store:
            with TemporaryDirectory() as folder:
                settings, home = self._find_networks(store, Path(folder), weights, backbone)
                if detections is not None:
                    settings = validate(ExtractSettings, dict(settings) | {"detections": detections}, "--detections")
                self.extractor = Extractor(settings, home, target, store.precision, sources=given, ready=store.shape)
            if settings.backbone and network_kind(settings.backbone) == "maps":
                folders = [resolve(settings.backbone.partition(":")[2], own) for own in self._homes]
                self._maps = next(filter(Path.is_dir, folders), folders[0])

    def _find_networks(
        self, store: StoreInfo, scratch: Path, weights: str | Path | None, backbone: str | Path | None
    ) -> tuple[ExtractSettings, Path]:
        settings, changes = self.run.info.extract, {}
        with suppress(UserError):  # a run keeps no absolute path, but its workspace may still name the same files
            current = Workspace.open(self._homes[0]).settings.extract
            if portable(current).model_dump(include=SOURCE_SETTINGS) == settings.model_dump(include=SOURCE_SETTINGS):
                changes = current.model_dump(include=SOURCE_SETTINGS)
        kind = None if settings.ready_detections else network_kind(settings.detector)
        if store.detector_config:
            (scratch / "config.yaml").write_text(store.detector_config)
            changes["detector"] = f"{kind}:{scratch / 'config.yaml'}"
        if weights and settings.weights:
            changes["weights"] = str(Path(weights).resolve())
        elif weights and kind:
            changes["detector"] = f"{kind}:{Path(weights).resolve()}"
        if folder := backbone or (None if kind or settings.weights else weights):
            changes["backbone"] = f"{network_kind(settings.backbone)}:{Path(folder).resolve()}"
        settings = settings.model_copy(update=changes)
        problems: list[str] = []
        what = "code and weights" if settings.own_networks else "weights"
        for home in dict.fromkeys(self._homes):
            try:
                if (files := locate(settings, home, self._sources)).fingerprint() == store.weights:
                    break
                problems.insert(0, f"the {what} found are not those that it was trained on")
            except UserError as error:
                problems.append(str(error).partition("; ")[0])
        else:
            raise UserError(f"{self.run.folder} needs {self.run.info.features}, but {problems[0]}; pass --weights")
        if files.revision != store.revision and kind != "maskrcnn":  # there one side moved by a pixel at most
            raise UserError(
                f"{self.run.folder} was trained on features for which {self.run.info.features} was fed in another way; "
                "run `sgg extract` and `sgg stats`, and train it again"
            )
        return settings, home

    @overload
    def __call__(self, photo: list[Any] | tuple[Any, ...], *arguments: Any, **options: Any) -> list[Record]: ...
    @overload
    def __call__(self, photo: object, *arguments: Any, **options: Any) -> Record: ...
    def __call__(
        self,
        photo: Any,
        scene: Any = None,
        top: int = 20,
        min_score: float = 0.0,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
    ) -> Record | list[Record]:
        """An image's graph: all of its objects, and its best triples.

        `photo` is a path, a PIL image, an array or a tensor. For a list of them, `scene`, `boxes`, `labels` and
        `scores` are lists too, and so is the result.
        """
        several = isinstance(photo, list | tuple)
        photos, columns = photo if several else [photo], []
        for name, given in (("scene", scene), ("boxes", boxes), ("labels", labels), ("scores", scores)):
            columns.append([None] * len(photos) if given is None else given if several else [given])
            if len(columns[-1]) != len(photos):
                raise UserError(f"there are {len(photos)} images, so {name} must be a list of as many")
        if boxes is None and (labels is not None or scores is not None):
            raise UserError("labels and scores need their boxes")
        images = [_input(number, *own) for number, own in enumerate(zip(photos, *columns, strict=True))]
        if not self.needs_boxes:  # a scene's boxes take the place of the detections
            images = [
                image._replace(objects=Objects.of_scene(image.scene, labelled=False))
                if image.objects is None and image.scene and image.scene.get("objects")
                else image
                for image in images
            ]
        graphs = []
        for _, graph in sorted(self.graphs(images, top, min_score), key=lambda found: found[0]):
            if isinstance(graph, UserError):
                raise graph
            graphs.append(graph)
        return graphs if several else graphs[0]

    def upright(self, image: ImageInput) -> bool:
        """Boxes from a scenes file are in the frame of the run's dataset. A bare image is as a viewer shows it."""
        return self.run.info.upright or image.scene is None

    def graphs(
        self, images: Sequence[ImageInput], top: int = 20, min_score: float = 0.0
    ) -> Iterator[tuple[int, Record | UserError]]:
        """Each image's position, in any order, with its graph or the reason why it has none."""
        if self.needs_boxes and any(image.scene is None and image.objects is None for image in images):
            what = f"a {self.task} run" if self.task.gives_boxes else "a run on ready detections"
            raise UserError(
                f"{self.run.folder} is {what}, which takes its boxes from a scenes file, or as `boxes`. "
                "For bare photos, set extract.detector to a network, extract.boxes=[annotated,detected] and "
                "train.task=sgdet in params.yaml, then run `sgg extract`, `sgg stats` and `sgg train`"
            )
        planned = []
        for number, image in enumerate(images):
            try:
                planned.append((number, *self._request(image)))
            except UserError as error:
                yield number, error
        requests, extractor = [request for _, request, _ in planned], self.extractor
        if extractor and all(objects and objects.labels is not None for *_, objects in planned):
            extractor = extractor.without_detector()
        blind = (Extracted(request.size or (0, 0), None, None) for request in requests)
        for position, extracted in extractor.run(requests) if extractor else enumerate(blind):
            number, _, objects = planned[position]
            if isinstance(extracted, UserError):
                yield number, extracted
                continue
            prediction = self._predict(objects, extracted)
            triples = top_triples(prediction, self.vocabulary.predicates, top, min_score)
            size = np.array(extracted.size)
            yield number, graph_record(prediction, triples, self.vocabulary, images[number].name, size)

    @property
    def needs_boxes(self) -> bool:
        return self.task.gives_boxes or self.run.info.extract.ready_detections

    def _request(self, image: ImageInput) -> tuple[Request, Objects | None]:
        """With the objects that the graph has, unless they are to be detected."""
        scene, given, upright, store = image.scene, image.objects, self.upright(image), self.run.info.store
        width, height = (scene.get("width"), scene.get("height")) if scene else (None, None)
        if image.pixels:
            size = image.pixels.size
            if width and height and size != (width, height):
                raise UserError(f"{image.name} is {size[0]} x {size[1]}, but its scene says {width} x {height}")
        else:
            size = (width, height) if width and height else image_size(image.path, upright)
        if self._maps and image.pixels:
            raise UserError(f"{self.run.folder} is a run on ready maps, which it finds by an image's name; give a path")
        ready = Ready(feature_map=self._maps and find_map(self._maps, image.name))
        request = Request(image.path, size, upright, None, False, True, False, ready, image.pixels)
        # With no detector to score them, the given objects stand for the ready detections.
        as_detections = self.run.info.extract.ready_detections and not self.task.gives_labels
        if given is None and scene and self.needs_boxes:
            given = Objects.of_scene(scene, self.task.gives_labels or as_detections)
        if given is None:
            return request, None
        if given.labels is None and (self.task.gives_labels or as_detections):
            raise UserError(f"{image.name}: {self.run.folder} needs a label for each box")
        if store and as_detections:
            columns = {name: column for column, name in enumerate(store.shape.classes or ()) if column}
            boxes, labels, scores = given.checked(image.name, size, columns, image.vetted)
            request = request._replace(ready=ready._replace(detections=np.column_stack([boxes, scores, labels])))
            if not self.task.gives_boxes:
                return request, None
            given = Objects(boxes)
        objects = given.checked(image.name, size, self.vocabulary.class_ids, image.vetted)
        return request._replace(boxes=objects.boxes, annotated=True, detected=False), objects

    def _predict(self, objects: Objects | None, extracted: Extracted) -> Prediction:
        features = extracted.annotated if objects else extracted.detected
        boxes, labels, scores = objects or Objects(np.empty((0, 4), np.float32))
        if not len(features.roi if features else boxes):
            nothing = np.empty((0, len(self.vocabulary.predicates)), np.float32)
            return Prediction(boxes, np.empty(0, int), np.empty(0), np.empty((0, 2), int), nothing)
        scene = Scenes.of_one(self.vocabulary, extracted.size, boxes, np.zeros(len(boxes), np.int32))
        block = features and Block.of(features, np.array([[len(rows) for rows in features]]))
        found = replace(Candidates.of(np.array([-1]), scene, self.task, block, np.zeros(1, int)), labels=labels)
        with explaining_gpu_errors("give fewer boxes"):
            [prediction] = predict_batch(self.system, found.batch().gather(block))
        return prediction._replace(scores=prediction.scores * scores) if objects else prediction


def _input(number: int, photo: Any, scene: Record | None, boxes: Any, labels: Any, scores: Any) -> ImageInput:
    objects = None if boxes is None else Objects(boxes, labels, scores)
    if isinstance(photo, str | PathLike):
        return ImageInput(Path(photo), name_as_text(photo), scene, objects)
    name = f"image {number}"
    return ImageInput(Path(name), name, scene, objects, to_image(photo, name))
