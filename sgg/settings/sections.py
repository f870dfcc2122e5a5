"""`params.yaml` as typed settings. Each attribute's docstring is its comment in that file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, field_validator, model_validator

from sgg.errors import MAX_BOXES, MAX_CLASSES, MAX_DETECTIONS, MAX_PREDICATES
from sgg.structures.task import BoxKind, Task

Protocol = Literal["vg", "vrd", "open-images"]


def _listed(value: Any) -> Any:
    """People write one name, or nothing, where a list is meant."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [] if value is None else [value] if isinstance(value, int) else value


Listed = BeforeValidator(_listed)
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    """The base of every group of settings, those of heads and modules too."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )


class DataSettings(Section):
    """The annotations, read by `sgg prepare`."""

    format: Literal[
        "demo", "scenes", "vg150", "vrd", "visual-genome", "gqa", "open-images", "coco", "psg", "label-studio"
    ] = "demo"
    """demo, scenes, vg150, vrd, visual-genome, gqa, open-images, coco, psg or label-studio."""
    source: str | None = None
    """The annotations' file or folder. The demo has none."""
    images: str | None = None
    """The photos' folder; null looks beside the source."""
    partial: bool = False
    """Keep only the images whose photo exists."""
    exif: Literal["auto", "apply", "ignore"] = "auto"
    """Whether boxes refer to the photo after its EXIF rotation: apply, ignore, or auto for the format's own rule."""
    val_fraction: Share = 0.1
    """The share of training images that become the validation split, where the source has none."""
    test_fraction: Share = 0.1
    """The same for the test split."""
    top_classes: Annotated[int, Field(ge=1, le=MAX_CLASSES)] | None = None
    """Keep this many of the training split's most frequent classes; null keeps all (150 for visual-genome)."""
    top_predicates: Annotated[int, Field(ge=1, le=MAX_PREDICATES)] | None = None
    """The same for predicates (50 for visual-genome)."""
    exclude_predicates: Annotated[list[str], Listed] = []
    """Predicates to leave out."""
    max_boxes: Annotated[int, Field(ge=1, le=MAX_BOXES)] | None = None
    """Leave out the images with more boxes than this; null refuses an image with more than 1,000."""
    check_boxes: bool = True
    """Refuse boxes that look to be in another layout or on another scale."""
    demo_images: Annotated[int, Field(ge=10, le=1_000_000)] = 1000
    """How many pictures the demo generates."""
    demo_seed: Seed = 0
    """The seed of those pictures."""


_READY_DETECTIONS = ("coco", "scenes")
DETECTOR_KINDS, BACKBONE_KINDS = ("detectron2", "hf", "maskrcnn", *_READY_DETECTIONS), ("hf", "maps")


def network_kind(setting: str | None) -> str | None:
    """The word before the colon, or "class" for a user's `module:Class`."""
    kind = setting and setting.partition(":")[0]
    return kind if kind is None or kind in DETECTOR_KINDS + BACKBONE_KINDS else "class"


class ExtractSettings(Section):
    """Stage 1, `sgg extract`. With neither a detector nor a backbone, no photo is read."""

    detector: str | None = None
    """Supplies boxes: detectron2:CONFIG, hf:NAME, maskrcnn:FILE, coco:FILE, scenes:FILE, module:Class or null."""
    weights: str | None = None
    """The weight file of a detectron2: detector, or of your own network."""
    classes: Annotated[list[str | None], Listed] = []
    """The detector's class names in its own order, where it has none."""
    backbone: str | None = "hf:facebook/dinov2-small"
    """Supplies features: hf:NAME, maps:FOLDER, module:Class, or null for the detector's own."""
    boxes: Annotated[list[BoxKind], Listed, Field(min_length=1)] = ["annotated"]
    """[annotated] serves PredCls and SGCls; add detected for SGDet."""
    size: Annotated[int, Field(ge=32, le=4096)] | None = None
    """The input's short side in pixels; null is the model's own."""
    grid: Annotated[int, Field(ge=1, le=7)] = 2
    """A union box is averaged over grid x grid cells, from 1 to 7."""
    dtype: Literal["int8", "float16"] = "int8"
    """How features are stored: int8 or float16."""
    precision: Literal["auto", "float32"] = "auto"
    """auto computes in 16 bits where the hardware has it and the first photos agree with float32."""
    detections: Annotated[int, Field(ge=1, le=MAX_DETECTIONS)] = 80
    """The most detections that an image keeps."""
    min_score: Share = 0.01
    """The score that a detection must exceed."""
    nms: Share = 0.3
    """The IoU above which an R-CNN's detection suppresses a weaker one of its class."""
    eval_pairs: Count = 2048
    """Unordered pairs of detections that a validation or test image keeps."""
    train_pairs: Count | None = 512
    """The same for a training image, chosen by its annotations; null treats it as any other, as folds need."""
    compressor: Literal["zstd", "blosc", "gzip"] | None = None
    """The numcodecs compressor of new parts: zstd, blosc, gzip or null."""
    part_size: Count = 256
    """The most images in a part: one Dask task, and the most that an interruption loses."""
    cache: str = "cache"
    """Where the stores are kept: a folder or an s3:// URL."""

    @property
    def has_cache(self) -> bool:
        return bool(self.detector or self.backbone)

    @property
    def ready_detections(self) -> bool:
        return network_kind(self.detector) in _READY_DETECTIONS

    @property
    def has_features(self) -> bool:
        return bool(self.backbone or (self.detector and not self.ready_detections))

    @property
    def reads_images(self) -> bool:
        return bool({network_kind(self.detector), network_kind(self.backbone)} - {None, "maps", *_READY_DETECTIONS})

    @property
    def own_networks(self) -> list[str]:
        """Those that are the user's classes."""
        return [name for name in (self.detector, self.backbone) if name and network_kind(name) == "class"]

    def serves(self, task: Task) -> bool:
        return (task.gives_labels or self.has_cache) and task.box_kind in self.boxes

    @field_validator("boxes")
    @classmethod
    def _annotated_always(cls, kinds: list[BoxKind]) -> list[BoxKind]:
        """Codewords are clustered on annotated boxes in every task, and the same pass computes them."""
        return ["annotated", "detected"] if "detected" in kinds else ["annotated"]

    @model_validator(mode="after")
    def _sources_make_sense(self) -> "ExtractSettings":
        for key, kinds in (("detector", DETECTOR_KINDS), ("backbone", BACKBONE_KINDS)):
            value = getattr(self, key)
            known = rf"({'|'.join(kinds)}):.+" if network_kind(value) != "class" else r"[\w.]+:\w+"
            if value is not None and not re.fullmatch(known, value, re.S):
                raise ValueError(f"{key} is {value!r}; write {':..., '.join(kinds)}:..., your module:Class or null")
        if self.weights and network_kind(self.detector) != "detectron2" and not self.own_networks:
            raise ValueError("weights has no effect without a detectron2: detector or your own class; set it to null")
        if self.classes and not self.detector:
            raise ValueError("classes has no effect without extract.detector")
        if "detected" in self.boxes and not self.detector:
            raise ValueError("detected boxes need extract.detector")
        return self


class DetectorSettings(Section):
    """`sgg fit-detector`, which trains a Detectron2 R-CNN on the training split."""

    config: str = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
    """A Detectron2 config file, a model zoo name, or tiny for a small R-18 that trains on a CPU."""
    weights: str | None = None
    """A weight file to fine-tune; null trains from scratch."""
    steps: Count = 90_000
    """Optimiser steps."""
    batch_size: Count = 16
    """Images in a step."""
    learning_rate: Annotated[float, Field(gt=0)] = 0.02
    """The peak learning rate."""
    seed: Seed = 0
    """Seeds the weights and the order of images."""
    options: dict[str, Any] = {}
    """Further Detectron2 settings, such as {INPUT: {MIN_SIZE_TEST: 600}}."""


class StatsSettings(Section):
    """Stage 2, `sgg stats`."""

    words: Annotated[str, Field(pattern=r"^(hf|glove):.+")] = "hf:sentence-transformers/all-MiniLM-L6-v2"
    """Where word embeddings come from: a text encoder, hf:NAME, or a text file, glove:FILE."""
    class_map: dict[str, str | None] = {}
    """Corrects which class a detector's class stands for, such as {tv: monitor, bench: null}."""
    samples: Count = 256
    """The most pairs of each predicate that K-means clusters into codewords."""
    seed: Seed = 0
    """Seeds that sample and K-means."""


class TrainSettings(Section):
    """Stage 3, `sgg train`. Each head, module, debiasing method and loss has a section of its own here."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, Any]]

    task: Annotated[Task, BeforeValidator(lambda name: str(name).strip().lower()), PlainSerializer(str)] = Task.PREDCLS
    """predcls (boxes and labels are given), sgcls (boxes are) or sgdet (neither is)."""
    head: str = "mlp"
    """The relation head, or your own module:Class."""
    modules: Annotated[list[str], Listed] = []
    """Modules that go with the head, or your own module:Class."""
    debias: Annotated[list[str], Listed] = []
    """Debiasing methods, or your own module:Class."""
    loss: str = "multi-label"
    """The predicate loss, or your own module:Class."""
    frequency_bias: bool = False
    """Add the log of each class pair's predicate frequencies to the logits. The freq head always does."""
    context_loss: bool = True
    """With that bias, also train the logits before it. false is as in the papers, where only tde has this loss."""
    init: str | None = None
    """A finished run, by its name or its folder, whose weights training starts from."""
    labels: Literal["learned", "detector"] = "learned"
    """Outside PredCls, object labels are learned here or kept from the detector."""
    width: Annotated[int, Field(ge=8, le=8192, multiple_of=8)] = 128
    """The width of object and pair vectors."""
    object_width: Annotated[int, Field(ge=1, le=8192)] = 512
    """The width of the object classifier, outside PredCls."""
    dropout: Dropout = 0.2
    """Dropout on the encoder's object vectors, and in the object classifier."""
    noise: Annotated[float, Field(ge=0)] = 1.0
    """A factor on the noise that training adds to the inputs. It fades as the data grows."""
    epochs: Count = 10
    """Passes over the training split, each followed by validation and a checkpoint."""
    steps: Count | None = None
    """Train for this many optimiser steps instead; null follows epochs."""
    batch_size: Count = 16
    """Images in a step."""
    pairs: Count = 1024
    """The most ordered pairs that an image gives to a step."""
    positive_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The most of those that annotated pairs may take."""
    background: Share | None = None
    """The share of an image's unrelated pairs in a step, which weigh for all of them; null follows the head."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """adamw, or sgd with momentum 0.9."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The peak rate, used as written at any batch size; null is 0.004, or 0.0002 with init."""
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    """Applied to matrices, not to biases or norms; null falls as the steps grow, and is 0.0001 with sgd or init."""
    warmup: Share = 0.05
    """The share of the steps over which the rate rises."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """The rate after the warm-up: cosine or constant."""
    clip: Annotated[float, Field(gt=0)] = 5.0
    """The largest gradient norm."""
    loss_weights: dict[str, Annotated[float, Field(ge=0)]] = {}
    """Factors on the losses, by their names in curves.csv, such as {object: 0.5}."""
    precision: Literal["auto", "float32"] = "auto"
    """auto trains in bfloat16 where the hardware has it. Evaluation is always in float32."""
    select: str | None = None
    """The validation metric that picks the checkpoint, or null for the last; vrd/R@50 is under VRD's protocol."""
    seed: Seed = 0
    """Seeds the weights, dropout and sampling."""

    @field_validator("modules", "debias")
    @classmethod
    def _each_once(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @property
    def components(self) -> list[str]:
        """The names of the head, the modules, the debiasing methods and the loss."""
        return [self.head, *self.modules, *self.debias, self.loss]

    @property
    def description(self) -> str:
        """For a caption. It names the loss only where that is not the default."""
        return " + ".join(name for name in self.components if name != TrainSettings.model_fields["loss"].default)

    @property
    def sections(self) -> dict[str, dict[str, Any]]:
        """The components' own settings, by name."""
        return self.__pydantic_extra__


class EvalSettings(Section):
    """`sgg eval`."""

    ks: Annotated[list[Count], Listed, Field(min_length=1)] = [20, 50, 100]
    """The K of each recall."""
    top_n: Annotated[list[Count], Listed] = [1, 5]
    """The N of LANDMARK's Top-N recall."""
    zero_shot: str | None = None
    """A JSON list of zero-shot [subject, object, predicate] triples; null derives them from the training split."""
    logits: Literal["all", "offsets"] = "all"
    """offsets scores with the modules' offsets alone, such as EEM's."""
    batch_size: Count = 64
    """The most images in a batch. It changes no prediction."""


class DaskSettings(Section):
    """Where extraction, statistics and studies run."""

    scheduler: str | None = None
    """A Dask scheduler's address; null uses this machine."""
    workers: Count | None = None
    """The cells that a study runs at once on this machine; null fills its cores and GPUs, as far as memory allows."""


class Settings(Section):
    data: DataSettings = DataSettings()
    extract: ExtractSettings = ExtractSettings()
    stats: StatsSettings = StatsSettings()
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()
    detector: DetectorSettings = DetectorSettings()
    dask: DaskSettings = DaskSettings()
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """auto, cpu, cuda or cuda:N."""
    memory: Annotated[float, Field(ge=0)] | None = None
    """A run keeps so many GB of features on the device, or streams them; null is 1, or half of a GPU's free memory."""
    fast_paths: bool = True
    """false computes with torch's plain operators alone, which is slower and rounds differently."""
