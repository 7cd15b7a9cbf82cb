"""The second stage, from saved nets to a folder in which the actor and critic are fine-tuned."""

from dataclasses import asdict

from neuronet.market.periods import Period
from neuronet.market.split import Timeline, choose_periods, validation_start
from neuronet.market.task import timeline
from neuronet.trading.inputs.encoding import series_for
from neuronet.trading.learning.online import ACTOR_UPDATE, OnlineStudy
from neuronet.trading.runs.fingerprints import bars_fingerprint
from neuronet.trading.runs.folder import OFFLINE, TUNED, RunFolder
from neuronet.trading.runs.record import ONLINE
from neuronet.trading.runs.saved import Saved, check_readers
from neuronet.trading.stages.job import Job

_LEAST_BARS = ACTOR_UPDATE + 1  # for one update


def online_stage(job: Job, source: Saved, period: Period | None, may_be_done: bool = False) -> RunFolder:
    bars = job.bars_for(source)
    nets = {name: source.load(job.context, name) for name in ("encoder", *TUNED)}
    check_readers(nets)
    series = series_for(nets["encoder"], bars, source.features)
    line = timeline(series)
    period = period or _last_of_training(line, source)
    span = line.check("online", period, _LEAST_BARS)
    series.require_values(span.start - 1, span.stop - 1)
    record = job.record_for(source, bars, range(span.start))
    terms, seed = job.terms(bars, record), record.settings.get("seed", 0)

    folder = job.folder_for(ONLINE, source, record)
    work = {"period": str(period), "bars": bars_fingerprint(bars.iloc[: span.stop]), "terms": asdict(terms)}
    if not folder.begin(ONLINE, work | {"fixes": record.fixes}, job.overwrite, may_be_done):
        return folder
    job.watcher.working_in(folder.path)
    job.watcher.say(f"Online  {period}: {len(span):,} bars")
    folder.take(folder.saved, TUNED, OFFLINE)
    scale = record.scale(terms, nets["encoder"].quirks)
    study = OnlineStudy(nets["encoder"], lambda name: folder.offline.load(job.context, name), scale, seed)
    folder.saved.save(study.train(bars, series, span, terms, folder.checkpoint, job.watcher))
    folder.finish(ONLINE, {"episodes": study.episodes})
    return folder


def _last_of_training(line: Timeline, source: Saved) -> Period:
    """The part that Study kept for validation, and so has not learned from."""
    train = source.period("train") or choose_periods(line, None, None, (_LEAST_BARS, 1))[0]
    bars = line.holding("training", train)
    first = max(min(validation_start(len(bars)), len(bars) - _LEAST_BARS), 0)
    return Period.between(int(line.times[bars[first]]), train.span[1])
