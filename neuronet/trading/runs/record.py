"""run.json: what the stages of a run hand on to one another, besides the nets."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path, reading, replacing
from neuronet.market.clock import epoch_seconds
from neuronet.market.features import features
from neuronet.market.periods import Period, parse_period
from neuronet.market.timeframes import bar_seconds
from neuronet.trading.inputs.scale import Scale
from neuronet.trading.terms import Terms

RECORD = "run.json"
STAGES = STUDY, ONLINE, TEST = "study", "study-online", "test"
_VERSION = 1


@dataclass(kw_only=True)
class Record:
    settings: dict[str, Any]  # as the report shows them
    models: dict[str, str]  # file names, by net
    features: tuple[str, ...]
    volumes: bool  # whether the nets were shown any
    bar_seconds: int
    atr: float  # means over the training period
    price: float
    trained_terms: Terms
    terms: Terms  # of the latest test, or else the same
    given_terms: dict[str, Any]  # those that the user set
    data: dict[str, Any] | None  # see Data.remembered
    revision: int | None = None  # how .nnw files are loaded
    fixes: list[str] = field(default_factory=list)
    origin: str = ""  # a fingerprint of the models that the run took over
    inherited: list[str] = field(default_factory=list)  # the periods that those had learned from
    # By stage: its "job", which says whether a checkpoint is its own, and once it is done, its "results".
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)

    def results(self, stage: str) -> dict[str, Any] | None:
        return self.stages.get(stage, {}).get("results")

    def require_finished(self, stage: str, folder: FilePath) -> None:
        """If it has begun."""
        if stage in self.stages and self.results(stage) is None:
            raise NeuroNetError(f"The {stage} stage in {folder} has not finished. Repeat its command to resume it.")

    @property
    def learned(self) -> list[Period]:
        """Every period known to have changed a weight."""
        own = [self.stages[stage]["job"]["period"] for stage in (STUDY, ONLINE) if stage in self.stages]
        return [parse_period(text) for text in dict.fromkeys([*own, *self.inherited])]

    def scale(self, terms: Terms, quirks: frozenset[str]) -> Scale:
        return Scale.of(terms, self.atr, self.price, quirks)

    def checked(self, bars: pd.DataFrame, seconds: int) -> pd.DataFrame:
        """Bars of a time frame of `seconds`, as the nets know them."""
        if seconds != self.bar_seconds:
            raise NeuroNetError(
                f"The nets learned from bars of {self.bar_seconds / 60:g} minutes, and these are of {seconds / 60:g}. "
                "Give bars of the same time frame."
            )
        if self.volumes and "tick_volume" not in bars:
            raise NeuroNetError("The nets learned from volumes, and these bars have none. Export them with volumes.")
        return bars if self.volumes or "tick_volume" not in bars else bars.drop(columns="tick_volume")

    def write(self, folder: FilePath) -> None:
        with replacing(as_path(folder) / RECORD) as path:
            path.write_text(json.dumps({"version": _VERSION} | asdict(self), indent=2) + "\n", encoding="utf-8")


def market_facts(bars: pd.DataFrame, span: range, names: tuple[str, ...]) -> dict[str, Any]:
    """The fields of a record that come from the bars of the training period."""
    seen = bars.iloc[span.start : span.stop]
    atr = features(bars.iloc[: span.stop], ("atr",))[span.start :, 0]
    uses_volumes = "volume" in names or "tick_volume" in names
    return {
        "features": names,
        "volumes": uses_volumes and "tick_volume" in seen and bool(seen["tick_volume"].any()),
        "bar_seconds": bar_seconds(epoch_seconds(seen)),
        "atr": float(np.mean(atr)),
        "price": float(seen["close"].mean()),
    }


def read_record(folder: FilePath) -> Record:
    path = as_path(folder, "The run's folder") / RECORD
    if not path.exists():
        raise NeuroNetError(
            f"{folder} holds no run: it has no {RECORD}. Give the --out folder of `neuronet run`, `study` or `test`."
        )
    try:
        with reading(path) as file:
            fields = json.load(file)
        if (version := fields.pop("version")) > _VERSION:
            raise NeuroNetError(f"{path} has version {version}, and this neuronet reads {_VERSION}. Upgrade neuronet.")
        fields |= {name: Terms(**fields[name]) for name in ("terms", "trained_terms")}
        fields["features"] = tuple(fields["features"])
        # Whoever wrote the file, it names nothing outside its folder.
        fields["models"] = {net: as_path(name).name for net, name in fields["models"].items()}
        return Record(**fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise NeuroNetError(f"{path} is damaged ({error!r}). Copy it again, or start anew with --overwrite.") from None
