"""The chosen head, modules and debiasing methods, each with its own checked settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from sgg.errors import UserError, suggestion
from sgg.runtime.user_code import load_class
from sgg.settings.overrides import validate
from sgg.settings.sections import Section, Settings, TrainSettings
from sgg.trainer.debias import DEBIAS
from sgg.trainer.heads import HEADS
from sgg.trainer.interface.components import Component, Debias, Head, Module, Setup
from sgg.trainer.modules import MODULES

Kind = TypeVar("Kind", bound=Component)

BUILT_IN: dict[str, type[Component]] = {**HEADS, **MODULES, **DEBIAS}


def section_name(name: str) -> str:
    """The key under `train` of a component's settings: its name, or for `module:Class`, the class's."""
    return name.rpartition(":")[2]


def overrides(component: type[Component], base: type[Component], hook: str) -> bool:
    own, inherited = (getattr(getattr(cls, hook), "__func__", getattr(cls, hook)) for cls in (component, base))
    return own is not inherited


@dataclass(frozen=True)
class Chosen(Generic[Kind]):
    name: str
    type: type[Kind]
    settings: Section

    @property
    def key(self) -> str:
        return section_name(self.name)

    def build(self, setup: Setup) -> Kind:
        return self.type(self.settings, setup)


@dataclass(frozen=True)
class Spec:
    train: TrainSettings
    """In one spelling: components in the order in which they act, with their completed sections and no others."""
    head: Chosen[Head]
    modules: list[Chosen[Module]]
    debias: list[Chosen[Debias]]

    @classmethod
    def of(cls, train: TrainSettings, folder: Path) -> "Spec":
        """`folder` holds the user's own classes."""
        [head] = _choose([train.head], "train.head", HEADS, Head, train, folder)
        modules = _choose(train.modules, "train.modules", MODULES, Module, train, folder)
        debias = _choose(train.debias, "train.debias", DEBIAS, Debias, train, folder)
        components: list[Chosen[Any]] = [head, *modules, *debias]
        sections = {chosen.key: chosen.settings.model_dump() for chosen in components}
        if len(sections) < len(components) or set(sections) & set(TrainSettings.model_fields):
            raise UserError(f"each of {', '.join(c.name for c in components)} needs a class name of its own")
        values = train.model_dump(exclude=set(train.sections))
        values.update(sections, modules=[c.name for c in modules], debias=[c.name for c in debias])
        values["frequency_bias"] |= not head.type.learned  # it has nothing else to predict from
        spec = cls(TrainSettings.model_validate(values), head, modules, debias)
        spec._check_combination()
        return spec

    @property
    def components(self) -> list[Chosen[Any]]:
        return [self.head, *self.modules, *self.debias]

    @property
    def resampler(self) -> Chosen[Debias] | None:
        chosen = [method for method in self.debias if overrides(method.type, Debias, "resample")]
        if len(chosen) > 1:
            raise UserError(f"train.debias: {chosen[0].name} and {chosen[1].name} both resample; choose one")
        return chosen[0] if chosen else None

    @property
    def loss_weights(self) -> dict[str, float]:
        defaults = {name: weight for chosen in self.components for name, weight in chosen.type.loss_weights.items()}
        return defaults | self.train.loss_weights

    def for_training(self) -> "Spec":
        """Without what acts only at test time: runs that differ in no more have the same weights."""
        debias = [chosen for chosen in self.debias if not chosen.type.test_time]
        values = self.train.model_dump(exclude={chosen.key for chosen in self.debias if chosen.type.test_time})
        train = TrainSettings.model_validate(values | {"debias": [chosen.name for chosen in debias]})
        return Spec(train, self.head, self.modules, debias)

    def _check_combination(self) -> None:
        head, kind = self.head.name, self.head.type
        if not kind.learned:
            useless = self.train.modules + [method.name for method in self.debias if method.type.needs_learning]
            if useless:
                raise UserError(f"the head {head} learns nothing, so {useless[0]} would have no effect")
        for module in self.modules:
            if kind.classifies and overrides(module.type, Module, "refine_pairs"):
                raise UserError(f"{module.name} refines pair vectors, but the head {head} returns its own logits")

    def check_features(self, settings: Settings) -> None:
        """Refuse what the extraction settings cannot serve."""
        if not settings.extract.reads_images:
            needy = [chosen.name for chosen in self.components if chosen.type.needs_photos]
            needy += [self.train.task] * (self.train.task != "predcls")
            if needy:
                raise UserError(f"{needy[0]} needs photos; set extract.backbone or extract.detector")
        if self.train.box_kind not in settings.extract.boxes:
            raise UserError("sgdet needs detections; set extract.detector and extract.boxes=[annotated,detected]")


def _choose(
    names: list[str],
    setting: str,
    registry: Mapping[str, type[Kind]],
    base: type[Kind],
    train: TrainSettings,
    folder: Path,
) -> list[Chosen[Kind]]:
    """Built-ins act in their registry's order, then the user's in theirs."""
    chosen = []
    for name in [name for name in registry if name in names] + [name for name in names if name not in registry]:
        if name not in registry and ":" not in name:
            raise UserError(f"{setting}: there is no {name!r}; {suggestion(name, registry)}")
        component = registry.get(name) or load_class(name, base, folder)
        key = section_name(name)
        settings = validate(component.Settings, train.sections.get(key, {}), "settings", f"train.{key}.")
        chosen.append(Chosen(name, component, component.complete(settings, train)))
    return chosen


def idle_sections(train: TrainSettings, overridden: Collection[str]) -> list[str]:
    """The sections that were changed though their component is not chosen.

    One is refused if it was set on the command line, or if it is a head's and the command line did not choose another.
    """
    chosen = {section_name(name) for name in (train.head, *train.modules, *train.debias)}
    switched = any(key in overridden for key in ("train.head", "train.modules", "train.debias"))
    if "train.frequency_bias" in overridden and not (train.frequency_bias or HEADS.get(train.head, Head).learned):
        raise UserError(f"the head {train.head} predicts nothing without train.frequency_bias")
    idle = []
    for key, values in train.sections.items():
        given = any(name.startswith(f"train.{key}.") for name in overridden)
        if key in chosen:
            continue
        if key not in BUILT_IN and (given or not (switched or key[:1].isupper())):
            raise UserError(
                f"there is no setting train.{key}; {suggestion(key, [*BUILT_IN, *TrainSettings.model_fields])}"
            )
        own = BUILT_IN[key].Settings if key in BUILT_IN else None
        if given or (own and validate(own, values, "settings", f"train.{key}.") != own()):
            if given or (key in HEADS and not switched):
                raise UserError(f"train.{key} has no effect, since {key} is not chosen; choose it or undo the change")
            idle.append(key)
    return idle
