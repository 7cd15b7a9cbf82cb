"""`neuronet run --events`."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from neuronet.cli.options import in_panel
from neuronet.cli.progress import ConsoleWatcher
from neuronet.cli.stage_options import ModelOptions, PlaceOptions, ReadOptions
from neuronet.errors import NeuroNetError
from neuronet.market.events import SEGMENT_SECONDS
from neuronet.trading.event_run import run_events

_PANEL = "Events"
_USED = ("model", "epochs", "refine", "day_first", "decimal")  # of the options that were made for bars


@dataclass(frozen=True)
class EventOptions:
    events: Annotated[
        bool,
        in_panel(
            _PANEL,
            "Learn from the events of a tick file, with the model's own loss, and score a forecast of the drift. "
            "Does not trade.",
            "--events",
        ),
    ] = False
    segment: Annotated[
        float | None, in_panel(_PANEL, f"Seconds of events in one step. Default: {SEGMENT_SECONDS:g}.")
    ] = None

    def __post_init__(self) -> None:
        if self.segment is not None and not self.events:
            raise NeuroNetError("--segment is about events. Add --events, or choose the bars' length with --timeframe.")

    def run(
        self,
        file: Path | None,
        settings: dict[str, Any],
        place: PlaceOptions,
        nets: ModelOptions,
        reading: ReadOptions,
        *others: Any,
        finer: Path | None,
    ) -> None:
        """`settings` are the periods and the seed. Whatever is given and means nothing on events is refused."""
        groups: tuple[Any, ...] = (nets, reading, *others)
        given = [each.name for group in groups for each in fields(group) if getattr(group, each.name) != each.default]
        if useless := ["finer"] if finer else [name for name in given if name not in _USED]:
            option = "from" if useless[0] == "start" else useless[0].replace("_", "-")
            raise NeuroNetError(f"--{option} has no use in a run on events. Leave out either it or --events.")
        options: dict[str, Any] = asdict(place) | {"dayfirst": reading.day_first, "decimal": reading.decimal}
        options |= {"epochs": nets.epochs, "refine": nets.refine}
        options["segment"] = SEGMENT_SECONDS if self.segment is None else self.segment
        with ConsoleWatcher() as watcher:
            run_events(file, nets.model, watcher=watcher, **settings, **options)
