"""What every stage is given, and how the later ones take over saved models."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from neuronet.device.context import Context
from neuronet.files import FilePath
from neuronet.market.clock import epoch_seconds
from neuronet.market.features import FEATURES
from neuronet.market.timeframes import bar_seconds
from neuronet.trading.runs.data import Data
from neuronet.trading.runs.folder import RunFolder, chosen_folder
from neuronet.trading.runs.record import STAGES, TEST, Record, market_facts
from neuronet.trading.runs.saved import Saved, mql5_name
from neuronet.trading.symbols import terms_for
from neuronet.trading.terms import Terms
from neuronet.trading.watcher import Watcher

Device = Context | str | None


def context_of(device: Device) -> AbstractContextManager[Context]:
    """One that the caller has made stays open."""
    return nullcontext(device) if isinstance(device, Context) else Context(device)


@dataclass
class Job:
    context: Context
    watcher: Watcher
    data: Data
    given_terms: dict[str, Any]
    out: FilePath | None
    overwrite: bool
    started: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 1)

    def read(self, features: tuple[str, ...], seconds: int | None = None) -> pd.DataFrame:
        if self.data.bars is None:
            self.data = self.data.read(features, seconds)
            self.watcher.say(self.data.notice)
        assert self.data.bars is not None
        return self.data.bars

    def find_data(self, source: Saved) -> None:
        self.data = self.data.or_remembered(source.record.data if source.record else None)

    def bars_for(self, source: Saved) -> pd.DataFrame:
        """The bars, as saved models know them."""
        record = source.record
        self.find_data(source)
        if not record:
            return self.read(FEATURES)
        bars = self.read(record.features, record.bar_seconds)
        return record.checked(bars, bar_seconds(epoch_seconds(bars)))

    def terms(self, bars: pd.DataFrame, record: Record | None = None) -> Terms:
        """Those given now, then those given to the run, then the symbol's own."""
        given = (record.given_terms if record else {}) | self.given_terms
        if record and given == record.given_terms and self.data.remembered() == record.data is not None:
            return record.trained_terms
        return terms_for(bars, self.data.symbol_hint or (record.trained_terms.symbol if record else None), **given)

    def new_record(self, bars: pd.DataFrame, span: range, names: tuple[str, ...], **fields: Any) -> Record:
        terms, facts = self.terms(bars), market_facts(bars, span, names)
        data = self.data.remembered()
        return Record(**facts, trained_terms=terms, terms=terms, given_terms=self.given_terms, data=data, **fields)

    def record_for(self, source: Saved, bars: pd.DataFrame, before: range) -> Record:
        """That of the models' run. Loose files get one from the bars `before` the stage's period."""
        if source.record:
            return replace(source.record, revision=source.revision, fixes=source.fixes)
        settings = {"model": mql5_name(source.files) or "saved-model"}
        loading = {"revision": source.revision, "fixes": source.fixes}
        return self.new_record(bars, before, FEATURES, settings=settings, models=source.files, **loading)

    def folder_for(self, stage: str, source: Saved, record: Record) -> RunFolder:
        """The models' own folder, unless another is given or needed. That one gets a copy of them."""
        own = RunFolder(source.folder, record)
        if source.record and self.out is None and (self.overwrite or not (own.is_done(stage) or own.is_done(TEST))):
            return own
        path = chosen_folder(self.out, record.settings["model"])
        if source.record and path.resolve() == source.folder.resolve():
            return own
        earlier = STAGES[: STAGES.index(stage)]
        record = replace(
            record,
            origin=f"{stage} of {source.fingerprint()}",
            inherited=[str(period) for period in record.learned],
            stages={name: each for name, each in record.stages.items() if name in earlier},
        )
        folder = RunFolder.create(path, record, self.overwrite, source)
        folder.take(source, source.files)
        return folder
