"""What to train and how, and the nets that follow from it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from reprlib import repr as short
from typing import Any, Literal

import numpy as np

from neuronet import presets
from neuronet.arguments import checked_flag, require_settings, whole_number
from neuronet.description import LayerDescription
from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath
from neuronet.formats.descriptions import Descriptions, read_descriptions
from neuronet.library import require_dialect
from neuronet.market.features import FEATURES, feature_names
from neuronet.market.periods import Period, as_period
from neuronet.market.task import check_window
from neuronet.net import Net
from neuronet.presets import Preset
from neuronet.settings import Training
from neuronet.trading.inputs.encoding import history_of
from neuronet.trading.learning.refine import refined
from neuronet.trading.learning.shaping import silenceable
from neuronet.trading.runs.data import Data
from neuronet.trading.runs.saved import Saved, check_agent, check_readers, mql5_name

HEAD_GAMMA = 0.1  # so that the first forecasts are near the mean
_PARTS = {"head": ("stfs", "head"), "actor": ("actor",), "critic": ("critic",)}  # their names in a file

Layers = Sequence[LayerDescription | Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of `study` and `run`. None takes the default."""

    # A name, a file of descriptions or what it holds, or an encoder's layers.
    model: FilePath | Descriptions | Preset | Layers | None = None
    train: Period | str | None = None
    test: Period | str | None = None
    seed: int = 0
    epochs: int | None = None
    history: int | None = None
    horizon: int | None = None
    features: str | Iterable[str] | None = None
    dialect: Literal["mql5"] | None = None
    refine: int | None = None
    stfs_views: bool = False
    forecast_only: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Recipe":
        require_settings(settings, cls)
        return cls(**settings)

    def __post_init__(self) -> None:
        vars(self).update(
            train=as_period(self.train), test=as_period(self.test), seed=whole_number("seed", self.seed, 0)
        )
        vars(self)["features"] = None if self.features is None else feature_names(self.features)
        for name in ("epochs", "history", "horizon", "refine"):
            if getattr(self, name) is not None:
                vars(self)[name] = whole_number(name, getattr(self, name), 1)
        for name in ("stfs_views", "forecast_only"):
            vars(self)[name] = checked_flag(name, getattr(self, name))
        check_window(self.history or 1, self.horizon or 1)
        require_dialect(self.dialect)

    def with_model_for(self, data: Data) -> "Recipe":
        return self if self.model is not None else replace(self, model="raft-small" if data.source is None else "raft")

    def self_contained(self) -> "Recipe":
        """With the contents of its file of descriptions, for a machine that lacks the file."""
        if not isinstance(self.model, str | os.PathLike) or _is_name(self.model):
            return self
        described = read_descriptions(self.model)
        described.constants = {"FileName": Path(self.model).stem} | described.constants
        return replace(self, model=described)

    def names(self, source: Saved | None = None) -> tuple[str, ...]:
        """Of the features."""
        return tuple(self.features or (source.features if source else FEATURES))

    @property
    def label(self) -> str:
        if isinstance(self.model, str | os.PathLike):
            return str(self.model).lower() if _is_name(self.model) else Path(self.model).stem
        if isinstance(self.model, Descriptions) and "FileName" in self.model.constants:
            return Path(str(self.model.constants["FileName"])).name
        return "saved-model" if self.model is None else "own-model"

    def preset(self, context: Context) -> Preset:
        names, model = self.names(), self.self_contained().model
        if isinstance(model, Preset):
            return model
        if isinstance(model, str):
            return presets.preset(model, self.history, self.horizon or presets.HORIZON, len(names))
        if isinstance(model, list | tuple):
            return self._around(Net(context, model), names)
        if not isinstance(described := model, Descriptions):
            raise NeuroNetError(
                f"The model is {short(model)}. Give a name, a file of descriptions or a list of layers."
            )
        nets = {name.lower(): layers for name, layers in described.items()}
        preset = self._around(
            Net(context, next(iter(nets.values())) if len(nets) == 1 else described["encoder"]), names
        )
        own: dict[str, Any] = {part: nets[name] for part in _PARTS for name in _PARTS[part] if name in nets}
        name = Path(str(described.constants.get("FileName", preset.file_name))).name
        return replace(preset, file_name=name, **(own if len(nets) > 1 else {}))

    def nets(self, context: Context, source: Saved | None) -> tuple[Preset, dict[str, Net], list[str]]:
        """The preset with the nets' own sizes, the nets, and the names of those that are new."""
        wanted = ("encoder", "head") if self.forecast_only else ("encoder", *_PARTS)
        nets = {name: source.load(context, name) for name in wanted if name in source.files} if source else {}
        if source and self.model is not None:
            raise NeuroNetError("Saved models bring their own layers. Leave out either --model or --from.")
        if source and self.dialect and not nets["encoder"].quirks:
            raise NeuroNetError("These models are not of the mql5 dialect. Leave out either --dialect or --from.")
        names = self.names(source)
        preset = self._around(nets["encoder"], names) if source else self.preset(context)
        if source:
            preset = replace(preset, file_name=mql5_name(source.files) or preset.file_name)
        dialect: Literal["mql5"] | None = "mql5" if self.dialect or (source and nets["encoder"].quirks) else None
        if self.refine and "head" in nets:
            raise NeuroNetError("The saved models bring their own head. Leave out either --refine or --from.")
        if self.refine:
            preset = refined(preset, self.refine)
        if dialect:
            preset = replace(preset, actor=silenceable(preset.actor))

        training, new = replace(preset.training, stfs_views=self.stfs_views), [n for n in wanted if n not in nets]
        settings = {"encoder": training, "head": replace(training, frozen=())}
        for name in new:
            seed = 2 * self.seed + (name in ("head", "critic")) + 2**32 * (name in ("actor", "critic"))
            # The head never goes to MetaTrader, whose own reads outside its input.
            form: dict[str, Any] = (
                {} if name == "head" else {"dialect": dialect, "fixes": source.fixes if source else ()}
            )
            nets[name] = Net(context, getattr(preset, name), seed=seed, training=settings.get(name), **form)
            check_agent(name, nets[name], f"The model's {name}")
        for name, net in nets.items():
            net.training = settings.get(name, Training())
        check_readers(nets)
        head = nets["head"]
        if "head" in new and (gamma := f"{len(head.layers) - 1}/gamma") in head.arrays():
            head.set_arrays({gamma: np.full(head.sizes[-1], HEAD_GAMMA)})
        return self._sized(preset, nets, names), {name: nets[name] for name in wanted}, new

    def _around(self, encoder: Net, names: tuple[str, ...]) -> Preset:
        history_of(encoder, names)
        *units, channels = encoder.shapes[-1]
        horizon = self.horizon or presets.HORIZON
        return presets.preset_around(encoder.descriptions, (prod(units), channels), horizon, len(names))

    def _sized(self, preset: Preset, nets: Mapping[str, Net], names: tuple[str, ...]) -> Preset:
        horizon, rest = divmod(nets["head"].sizes[-1], len(names))
        if rest:
            raise NeuroNetError(
                f"The head gives {nets['head'].sizes[-1]} values, which are not bars of {len(names)} features. "
                "Give the features that it was made for."
            )
        sizes = {"history": history_of(nets["encoder"], names), "horizon": horizon}
        for name, bars in sizes.items():
            if getattr(self, name) not in (None, bars):
                raise NeuroNetError(
                    f"The model's own {name} is {bars} bars, not {getattr(self, name)}. "
                    f"Leave out --{name}, or change the model."
                )
        return replace(preset, history=sizes["history"], horizon=horizon, epochs=self.epochs or preset.epochs)


def _is_name(model: FilePath) -> bool:
    """Anything that looks like no file is one, so that a mistyped name gets a suggestion."""
    return isinstance(model, str) and (
        model.lower() in presets.NAMES or not (Path(model).suffix or Path(model).exists())
    )
