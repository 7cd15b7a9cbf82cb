"""The last stage, from saved nets to a report."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuronet.errors import NeuroNetError
from neuronet.market.baselines import baselines
from neuronet.market.features import FeatureSeries
from neuronet.market.periods import Period, parse_period
from neuronet.market.split import Timeline, check_order
from neuronet.market.task import split_series, timeline
from neuronet.net import Net
from neuronet.trading.inputs.encoding import forecast, series_for
from neuronet.trading.runs.fingerprints import bars_fingerprint
from neuronet.trading.runs.folder import RESULT, RunFolder, write_forecast
from neuronet.trading.runs.policy import Trader
from neuronet.trading.runs.record import ONLINE, STUDY, TEST, Record
from neuronet.trading.runs.saved import Saved
from neuronet.trading.stages.ending import Outcome, reported
from neuronet.trading.stages.job import Job
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.orders import Opening

_CHECKED_EVERY = 100  # bars


def test_stage(job: Job, source: Saved, period: Period | None, finer: pd.DataFrame | None) -> Outcome:
    if source.record:
        source.record.require_finished(ONLINE, source.folder)
    bars, encoder = job.bars_for(source), source.load(job.context, "encoder")
    series = series_for(encoder, bars, source.features)
    line = timeline(series)
    period = period or source.period("test") or _unseen(line, source, job.data.test_share)
    span = line.check("test", period)
    series.require_values(span.start - 1, span.stop)
    record = job.record_for(source, bars, range(span.start))
    for learned in record.learned:
        check_order(learned, period)
    terms = job.terms(bars, record)
    only_forecasts = record.results(STUDY) and "actor" not in record.models
    trader = None if only_forecasts else Trader(job.context, source, record, terms)

    folder = job.folder_for(TEST, source, record)
    work: dict[str, Any] = {
        "period": str(period),
        "bars": bars_fingerprint(bars.iloc[: span.stop]),
        "terms": asdict(terms),
    }
    work |= {"finer": None if finer is None else bars_fingerprint(finer), "models": source.fingerprint()}
    folder.begin(TEST, work, job.overwrite)
    job.watcher.working_in(folder.path)
    job.watcher.say(f"Test    {period}: {len(span):,} bars")
    report = _training_report(record)
    if report:
        scores = _score_forecast(encoder, source.load(job.context, "head"), series, period, folder)
        report["forecast"] = report["forecast"] | scores
    settings = {"data": job.data.label, "synthetic": job.data.source is None, "test": str(period)}
    settings |= {"device": job.context.description, "bar_seconds": record.bar_seconds}
    result = None
    if trader:
        policy = replace(trader.expert, actor=_Resumable(trader, folder, job, len(span)))
        result = backtest(policy, bars, terms, span, finer)
        result.save(folder.path / RESULT)
        settings |= {"full_lot": trader.scale.full_lot, **asdict(trader.scale.rule), "terms": asdict(terms)}
        folder.record.terms = terms
        folder.record.write(folder.path)
    if online := record.stages.get(ONLINE):
        settings["online"] = online["job"]["period"]
    outcome = reported(folder.path, {"settings": record.settings | settings, **report, "seconds": job.seconds}, result)
    folder.checkpoint.remove()
    return outcome


def _unseen(line: Timeline, source: Saved, share: float) -> Period:
    """The bars after all that the nets are known to have learned from, or else the last ones."""
    if not source.record or not source.record.learned:
        return line.last_part(share)
    last = max(source.record.learned, key=lambda period: period.span[1])
    if last.span[1] > line.times[-1]:
        raise NeuroNetError(f"The nets learned from {last}, and the bars end on {line.whole.end}. Give later ones.")
    return Period.between(max(last.span[1], line.earliest), line.stop)


class _Resumable:
    """A trader that saves its outputs. After an interruption the tester gets them again, to rebuild the account."""

    def __init__(self, trader: Trader, folder: RunFolder, job: Job, bars: int) -> None:
        self._trader, self._checkpoint, self._watcher = trader, folder.checkpoint, job.watcher
        state, saved = self._checkpoint.load()
        self._outputs: list[list[float]] = state.get("outputs", [])
        self._bar = 0
        for name, snapshot in saved.items():
            trader.nets[name].restore(snapshot)
        self._watcher.begin(bars, len(self._outputs))

    def __call__(self, opening: Opening) -> ArrayLike:
        self._bar += 1
        if self._bar <= len(self._outputs):
            self._trader.note(opening)
            return self._outputs[self._bar - 1]
        self._outputs.append(self._trader(opening).tolist())
        self._watcher.advance(1, f"equity {opening.account.equity:,.2f}")
        if not self._bar % _CHECKED_EVERY and self._checkpoint.is_due:
            nets = {name: net.snapshot() for name, net in self._trader.nets.items()}
            self._checkpoint.save({"outputs": self._outputs}, nets)
        return self._outputs[-1]


def _training_report(record: Record) -> dict[str, Any]:
    if not (studied := record.results(STUDY)):
        return {}
    curves = {}
    for name in ("actor", "critic"):
        if errors := [epoch[name] for epoch in studied["epochs"] if epoch[name]]:
            title = f"{name.title()}'s error, from epoch {len(studied['epochs']) - len(errors) + 1} on"
            curves[title] = dict(zip(("train", "validation"), zip(*errors, strict=True), strict=True))
    online = record.results(ONLINE)
    return studied | {"curves": curves} | ({"online": online} if online else {})


def _score_forecast(
    encoder: Net, head: Net, series: FeatureSeries, period: Period, folder: RunFolder
) -> dict[str, Any]:
    """Ridge regression is among the baselines if the bars include those that it is fitted on."""
    settings, studied = folder.record.settings, folder.record.stages[STUDY]["results"]["forecast"]
    if len(period.bars(series.times)) <= settings["horizon"]:
        return {}
    train = parse_period(settings["train"])
    seen, samples = train.bars(series.times), studied["samples"]
    has_training = len(seen) == samples["fit"] + samples["validation"] + 2 * settings["horizon"]
    has_training = has_training and seen.start >= timeline(series).warm_up
    task = split_series(series, train if has_training else period, period, settings["horizon"])
    mean, std = (np.array(list(studied[f"feature_{name}"].values())) for name in ("mean", "deviation"))
    task = replace(task, mean=mean, std=std, fit=task.fit if has_training else task.fit[:0])
    for net in (encoder, head):
        net.TrainMode(False)
    forecasts = forecast(encoder, head, task, task.test)
    write_forecast(folder.path, time=task.times[task.test], forecast=task.in_feature_units(forecasts))
    return asdict(task.score(forecasts, task.test)) | {
        "baselines": {name: score.mse for name, score in baselines(task).items()},
        "samples": samples | {"test": len(task.test)},
    }
