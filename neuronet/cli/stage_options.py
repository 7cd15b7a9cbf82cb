"""The options of the commands that train and test."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neuronet import presets
from neuronet.cli.options import Device, Fixes, Revision, TermOptions, fix_names, in_panel
from neuronet.errors import NeuroNetError
from neuronet.trading.runs.data import Data
from neuronet.trading.runs.saved import Models
from neuronet.trading.watcher import Watcher

_PERIOD = "Inclusive dates, as in {}, or two times, as in 2024-01-02T08:00:2024-01-02T16:00. Default: {}."
_FILE, _MODEL = "Reading the file", "Model and training"

File = Annotated[
    Path | None,
    Argument(
        help="Bars or ticks, as MetaTrader exports them. Default: those of the saved models, or a synthetic market.",
        show_default=False,
    ),
]
Train = Annotated[str | None, Option(help=_PERIOD.format("2024-01-01:2025-06-30", "the bars before the test"))]
Test = Annotated[
    str | None,
    Option(help=_PERIOD.format("2025-07-01:2025-09-30", "the bars after --train, or the last 15% (of ticks, 30%)")),
]
Seed = Annotated[int, Option(min=0, help="Of the weights, the training noise and the synthetic market.")]
ForecastOnly = Annotated[bool, Option("--forecast-only", help="Train only the encoder and its head, and do not trade.")]
Finer = Annotated[
    Path | None, Option(help="Shorter bars or ticks on the same clock, which settle the order of prices inside a bar.")
]


@dataclass(frozen=True)
class PlaceOptions:
    out: Annotated[
        Path | None,
        Option(help="Folder for the results; unfinished work in it is resumed. Default: a new one under runs."),
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Start anew, replacing earlier results there.")] = False
    device: Device = None


@dataclass(frozen=True)
class ReadOptions:
    day_first: Annotated[
        bool | None, in_panel(_FILE, "How to read dates such as 01/02/2024.", "--day-first/--month-first")
    ] = None
    decimal: Annotated[str | None, in_panel(_FILE, "The decimal mark, where it is ambiguous: . or ,")] = None
    timeframe: Annotated[
        str | None, in_panel(_FILE, "Merge ticks or bars into M1, M5, H1... Default: bars as they are; ticks by count.")
    ] = None

    def data(self, file: Path | None) -> Data:
        return Data(file, self.day_first, self.decimal, self.timeframe)


@dataclass(frozen=True)
class ModelOptions:
    """Fields of a Recipe."""

    model: Annotated[
        str | None,
        in_panel(
            _MODEL,
            f"One of {', '.join(presets.NAMES)}, or a .json or .mqh file of descriptions. "
            "Default: raft with a file, raft-small without.",
        ),
    ] = None
    epochs: Annotated[
        int | None,
        in_panel(
            _MODEL,
            "Passes over the training bars; the rate falls to 0 over them. Default: 16; ste-flownet and s3ce 8.",
            min=1,
        ),
    ] = None
    history: Annotated[int | None, in_panel(_MODEL, "Bars that the encoder sees. Default: 12; s3ce 240.", min=1)] = None
    horizon: Annotated[int | None, in_panel(_MODEL, "Bars that it forecasts. Default: 24.", min=1)] = None
    features: Annotated[
        str | None,
        in_panel(_MODEL, "Built-in features and columns of the file, as in standard,sentiment. Default: standard."),
    ] = None
    dialect: Annotated[str | None, in_panel(_MODEL, "mql5 trains nets that MetaTrader can load, as .nnw files.")] = None
    refine: Annotated[int | None, in_panel(_MODEL, "Build the forecast in this many corrections.", min=1)] = None
    stfs_views: Annotated[
        bool, in_panel(_MODEL, "Also train the head's four masked views, as the articles do.", "--stfs-views")
    ] = False

    def settings(self, **more: Any) -> dict[str, Any]:
        return asdict(self) | {"dialect": self.dialect and self.dialect.lower()} | more


@dataclass(frozen=True)
class StartOptions:
    start: Annotated[
        Path | None,
        Option("--from", help="Saved models: a run's folder, a folder with ...Enc.nnw and ...Act.nnw, or one such."),
    ] = None
    revision: Revision = None
    fixes: Fixes = None

    def models(self, otherwise: Path | None = None) -> Models | None:
        if path := self.start or otherwise:
            return Models(path, self.revision, fix_names(self.fixes))
        if self.revision or self.fixes:
            raise NeuroNetError("--revision and --fixes are about saved models. Name those with --from.")
        return None


def shared_arguments(place: PlaceOptions, terms: TermOptions, watcher: Watcher, **more: Any) -> dict[str, Any]:
    return asdict(place) | {"terms": asdict(terms), "watcher": watcher} | more
