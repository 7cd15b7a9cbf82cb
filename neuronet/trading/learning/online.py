"""StudyOnline: the actor trades in the tester, and it and twin critics learn from what the account does."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuronet.device.tensor import Doubles, Floats, Integers
from neuronet.market.clock import DAY
from neuronet.market.features import FeatureSeries
from neuronet.net import Net
from neuronet.presets import ACTIONS
from neuronet.trading.inputs.accounts import Standing, standing
from neuronet.trading.inputs.encoding import encoded
from neuronet.trading.inputs.scale import Scale
from neuronet.trading.learning import agents
from neuronet.trading.learning.teacher import DISCOUNT
from neuronet.trading.runs.checkpoint import Checkpoint
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.expert import Expert
from neuronet.trading.tester.orders import Opening
from neuronet.trading.watcher import Watcher

EPISODE = 480  # bars on one account, so that a ruin does not end the learning
ACTOR_UPDATE = 10  # bars; the original's
TAU = 0.9  # the original's, applied once a day
ACTOR_RATE, CRITIC_RATE = 2e-5, 5e-5
_CRITICS = ("critic-1", "critic-2")


class _Moment(NamedTuple):
    account: Floats
    z: Floats
    outputs: Doubles  # as traded, with their noise
    equity: float
    day: int


class OnlineStudy:
    """The encoder is frozen, so its head still fits it and its outputs are computed ahead, an episode at a time.

    `load` gives a new copy of the saved "actor" or "critic".
    """

    def __init__(self, encoder: Net, load: Callable[[str], Net], scale: Scale, seed: int) -> None:
        self.scale, self.seed, self._encoder = scale, seed, encoder
        self.episodes: list[dict[str, float]] = []
        self._encoder.TrainMode(False)
        self.nets = {"encoder": self._encoder}
        for name in ("actor", *_CRITICS):
            net, target = (load(name.partition("-")[0]) for _ in range(2))
            rate = ACTOR_RATE if name == "actor" else CRITIC_RATE
            net.training = replace(net.training, rate=rate, freeze_statistics=True)
            agents.let_learn(name, net)
            target.TrainMode(False)
            self.nets |= {name: net, f"target-{name}": target}
        self._moments: list[_Moment] = []
        self._misses: list[float] = []

    def train(
        self,
        bars: pd.DataFrame,
        series: FeatureSeries,
        span: range,
        terms: Terms,
        checkpoint: Checkpoint,
        watcher: Watcher,
    ) -> dict[str, Net]:
        """Returns the actor and the critic with the lower error, frozen and cleared."""
        state, saved = checkpoint.load()
        self.episodes = state.get("episodes", [])
        for name, snapshot in saved.items():
            self.nets[name].restore(snapshot)
        # Only Norms that a quirk keeps live change in a frozen encoder.
        changing = [name for name in self.nets if name != "encoder" or self._encoder.quirks]
        parts = [span[start : start + EPISODE] for start in range(0, len(span), EPISODE)]
        watcher.begin(len(span), len(self.episodes) * EPISODE)
        for part in parts[len(self.episodes) :]:
            self._episode(bars, series, part, terms, watcher)
            figures = "net profit {net_profit:+.2f} with exploration  critics' error {error:.4f}"
            watcher.milestone(f"episode {len(self.episodes)}/{len(parts)}  {figures.format(**self.episodes[-1])}")
            if checkpoint.is_due and part is not parts[-1]:
                checkpoint.save({"episodes": self.episodes}, {name: self.nets[name].snapshot() for name in changing})
        critic = min((self.nets[name] for name in _CRITICS), key=lambda net: net.recentAverageError)
        for net in (self.nets["actor"], critic):
            net.TrainMode(False)
            net.Clear()
            net.training = replace(net.training, freeze_statistics=False)
        return {"actor": self.nets["actor"], "critic": critic}

    def _episode(self, bars: pd.DataFrame, series: FeatureSeries, part: range, terms: Terms, watcher: Watcher) -> None:
        for net in self.nets.values():
            net.Clear()
        outputs = (z for _, piece in encoded(self._encoder, series, np.array(part) - 1) for z in piece)
        random, now = np.random.default_rng([self.seed, len(self.episodes)]), None
        self._moments, self._misses = [], []

        def act(opening: Opening) -> Doubles:
            nonlocal now
            now = standing(opening, now)
            watcher.advance(1, f"episode {len(self.episodes) + 1}")
            return self._act(now, opening, next(outputs), random.normal(size=ACTIONS))

        result = backtest(Expert(act, self.scale.rule), bars.iloc[part.start - 1 : part.stop], terms)
        error = float(np.mean(self._misses or [0]))
        self.episodes.append({"net_profit": result.net_profit, "trades": len(result.trades), "error": error})

    def _act(self, now: Standing, opening: Opening, z: Floats, noise: Doubles) -> Doubles:
        account = now.vector(opening.bars.time[-1], self.scale)
        outputs = agents.explored(self.nets["actor"].feedForward(account, z), self.scale, noise)
        self._moments.append(_Moment(account, z, outputs, opening.account.equity, opening.time // DAY))
        if len(self._moments) > ACTOR_UPDATE:
            self._learn(*(np.array(column) for column in zip(*self._moments, strict=True)))
            del self._moments[:-1]
        return outputs * self.scale.to_orders

    def _learn(self, accounts: Floats, zs: Floats, traded: Floats, equity: Floats, days: Integers) -> None:
        """The critics take one update for each bar. Only the actor's update reads them, so they wait for it.

        Each twin learns from every other bar, which keeps their errors apart.
        """
        nets, scale = self.nets, self.scale
        # The bars are given as streams here, which takes one pass for all.
        planned = nets["target-actor"].feedForward(accounts, zs)
        values = [nets[f"target-{name}"].feedForward(planned, zs)[1:, 0] for name in _CRITICS]
        targets = np.diff(equity) / scale.reward + DISCOUNT * np.minimum(*values)
        for first, name in enumerate(_CRITICS):
            own = slice(first, ACTOR_UPDATE, len(_CRITICS))
            self._misses += nets[name].fit(traded[own], targets[own], zs[own], streams=1, clear=False)

        judge = nets[f"target-{min(_CRITICS, key=lambda name: nets[name].recentAverageError)}"]
        judge.backPropGradient(np.ones((len(zs), 1)))
        outputs = nets["actor"].feedForward(accounts, zs)
        agents.improve(nets["actor"], outputs, planned * scale.to_action, judge.GetLayerGradient(0), scale)
        if days[-1] != days[0]:
            for name in ("actor", *_CRITICS):
                nets[f"target-{name}"].WeightsUpdate(nets[name], TAU)
