"""Study: the encoder learns to forecast, and in the later epochs the actor and critic learn with it."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from neuronet.device.tensor import Doubles, Floats
from neuronet.formats import Snapshot
from neuronet.market.task import ForecastTask
from neuronet.net import Net
from neuronet.presets import ACTIONS
from neuronet.series import stream_order
from neuronet.trading.inputs.encoding import Samples, encoded, forecast, inputs_for
from neuronet.trading.learning import agents, shaping
from neuronet.trading.learning.teacher import Teacher
from neuronet.trading.runs.checkpoint import Checkpoint
from neuronet.trading.watcher import Watcher

STREAMS = 64
# Running statistics trail the weights by over an epoch, and each layer's drift moves the next one's. So after this
# share of the epochs the encoder's are frozen, and the weights learn for the statistics that they will be used with.
STATISTICS_SHARE = 0.25
FORECAST_SHARE = 0.5  # of the epochs, before the actor and critic join
AGENT_RATES = {"actor": 1e-3, "critic": 3e-4}  # as they join; all rates fall to 0
ACTOR_SHARE = 0.7  # the length of the actor's gradient on the encoder's output, as a share of the head's
LEG = 128  # steps, after which a checkpoint may be saved


@dataclass(frozen=True)
class Epoch:
    """The actor's and critic's errors are on training and validation, and 1 is that of always answering 0."""

    number: int
    train: float
    validation: float
    actor: list[float] | None = None
    critic: list[float] | None = None

    @property
    def rank(self) -> tuple[bool, float]:
        return (self.actor is None, self.validation + (self.actor[1] if self.actor else 0))

    def __str__(self) -> str:
        actor = f"  actor {self.actor[0]:.3f}, {self.actor[1]:.3f}" if self.actor else ""
        return f"train {self.train:.3f}  validation {self.validation:.3f}{actor}"


class _Errors(NamedTuple):
    """Sums of squares over an epoch's steps."""

    forecast: float = 0
    actor: float = 0
    lots: float = 0
    critic: float = 0
    rewards: float = 0

    def plus(self, other: "_Errors") -> "_Errors":
        return _Errors(*(own + more for own, more in zip(self, other, strict=True)))

    def relative(self) -> tuple[float, float]:
        return self.actor / (self.lots or 1), self.critic / (self.rewards or 1)


class Study:
    """`nets` has an encoder and a head and, with a `teacher`, an actor and a critic."""

    def __init__(
        self, nets: dict[str, Net], task: ForecastTask, teacher: Teacher | None, epochs: int, seed: int
    ) -> None:
        self.nets, self.task, self.teacher, self.count, self.seed = nets, task, teacher, epochs, seed
        self.epochs: list[Epoch] = []
        self._order = task.fit[stream_order(task.fit.shape, STREAMS)]
        self._settings = {name: net.training for name, net in nets.items()}
        self._step, self._errors = 0, _Errors()  # within the epoch
        self._kept: dict[str, Snapshot] = {}

    @property
    def best(self) -> Epoch:
        return min(self.epochs, key=lambda epoch: epoch.rank)

    def train(self, checkpoint: Checkpoint, watcher: Watcher) -> None:
        """Leaves the nets frozen and cleared, as they were after the best epoch, even if a later one diverges."""
        self._resume(checkpoint, watcher)
        steps, streams = self._order.shape
        watcher.begin(self.count * steps * streams, (len(self.epochs) * steps + self._step) * streams)
        try:
            while len(self.epochs) < self.count:
                self._leg(watcher)
                if self._step == steps:
                    self._finish_epoch()
                    watcher.milestone(f"epoch {len(self.epochs)}/{self.count}  {self.epochs[-1]}")
                if checkpoint.is_due and len(self.epochs) < self.count:
                    self._save(checkpoint)
        finally:
            for name, snapshot in self._kept.items():
                self.nets[name].restore(snapshot)
                self.nets[name].training = self._settings[name]

    def embolden(self) -> float:
        """After `train`. See `shaping.embolden`; the outputs are those for a new account on the validation bars."""
        assert self.teacher
        encoder, actor = self.nets["encoder"], self.nets["actor"]
        pieces = encoded(encoder, self.task, self.task.validation)
        outputs = np.concatenate([actor.run(self.teacher.new_accounts(t), z) for t, z in pieces])
        for net in (encoder, actor):
            net.Clear()
        return shaping.embolden(actor, outputs, self.teacher.least_lot)

    @property
    def _first_joint(self) -> int:
        """The number of epochs that the encoder and head have to themselves."""
        return int(FORECAST_SHARE * self.count) if self.teacher else self.count

    def _leg(self, watcher: Watcher) -> None:
        encoder, head, epoch = self.nets["encoder"], self.nets["head"], len(self.epochs)
        if not self._step:
            for name, net in self.nets.items():
                agents.let_learn(name, net)
                net.Clear()
        settled = epoch >= max(1, round(STATISTICS_SHARE * self.count))
        encoder.training = replace(self._settings["encoder"], freeze_statistics=settled)
        t = self._order[self._step : self._step + LEG]
        done = epoch + (self._step + np.arange(len(t) + 1)) / len(self._order)  # in epochs, before each step
        rates = self._settings["encoder"].rate_for(STREAMS) * (1 - done / self.count)

        def report(bars: int, error: float) -> None:
            watcher.advance(bars, f"epoch {epoch + 1}/{self.count}  error {error:.3f}")

        (xs, times), targets = inputs_for(encoder, self.task, t), self.task.targets(t)
        if epoch < self._first_joint:
            ends = float(rates[0]), float(rates[-1])
            (error,) = encoder.fit(xs, targets, times, head=head, rate=ends, clear=False, progress=report)
            self._errors = self._errors.plus(_Errors(error * len(t)))
        else:
            assert self.teacher
            random = np.random.default_rng([self.seed, epoch, self._step])
            lesson, noise = self.teacher.lesson(t, random), random.normal(size=(*t.shape, ACTIONS))
            left = (self.count - done) / (self.count - self._first_joint)
            for step in range(len(t)):
                for name, net in self.nets.items():
                    agents.set_rate(net, AGENT_RATES[name] * left[step] if name in AGENT_RATES else rates[step])
                z = encoder.feedForward(xs[step], times[step])
                head.feedForward(z)
                error = head.backProp(targets[step])
                errors = self._teach(t[step], z, lesson.accounts[step], lesson.actions[step], noise[step])
                encoder.backPropGradient(_blended(head.GetLayerGradient(0), self.nets["actor"].second_gradient()))
                self._errors = self._errors.plus(errors._replace(forecast=error))
                report(t.shape[1], error)
        self._step += len(t)

    def _teach(self, t: Samples, z: Floats, accounts: Floats, wanted: Doubles, noise: Doubles) -> _Errors:
        assert self.teacher
        actor, critic, scale = self.nets["actor"], self.nets["critic"], self.teacher.scale
        outputs = actor.feedForward(accounts, z)
        tried = agents.explored(outputs, scale, noise)
        rewards = self.teacher.rewards(t, tried * scale.to_action)
        miss = rewards[:, None] - critic.feedForward(tried, z)
        critic.backPropGradient(miss)
        # Its input's gradient is the slope times the miss, so one backward pass serves the critic and the actor.
        agents.improve(actor, outputs, wanted, critic.GetLayerGradient(0) * miss / (miss**2 + 1e-3), scale)
        return _measured(outputs * scale.to_action, wanted, miss, rewards)

    def _finish_epoch(self) -> None:
        self.nets["encoder"].training = self._settings["encoder"]
        for net in self.nets.values():
            net.TrainMode(False)
            net.Clear()
        task, number, train = self.task, len(self.epochs) + 1, self._errors.forecast / self._step
        if number <= self._first_joint:
            forecasts = forecast(self.nets["encoder"], self.nets["head"], task, task.validation)
            epoch = Epoch(number, train, task.score(forecasts, task.validation).mse)
        else:
            errors = self._validate()
            actor, critic = map(list, zip(self._errors.relative(), errors.relative(), strict=True))
            epoch = Epoch(number, train, errors.forecast / len(task.validation), actor, critic)
        self.epochs.append(epoch)
        self._step, self._errors = 0, _Errors()
        for net in self.nets.values():
            net.Clear()
        if self.best is epoch:
            self._kept = self._snapshots()

    def _validate(self) -> _Errors:
        assert self.teacher
        encoder, head, actor, critic = (self.nets[name] for name in ("encoder", "head", "actor", "critic"))
        random, scale, errors = np.random.default_rng(self.seed), self.teacher.scale, _Errors()
        for t, z in encoded(encoder, self.task, self.task.validation):
            lesson = self.teacher.lesson(t, random)
            outputs = actor.run(lesson.accounts, z)
            tried = agents.explored(outputs, scale, random.normal(size=outputs.shape))
            rewards = self.teacher.rewards(t, tried * scale.to_action)
            part = _measured(outputs * scale.to_action, lesson.actions, rewards - critic.run(tried, z)[:, 0], rewards)
            errors = errors.plus(part._replace(forecast=self.task.score(head.run(z), t).mse * len(t)))
        return errors

    def _snapshots(self) -> dict[str, Snapshot]:
        return {name: net.snapshot() for name, net in self.nets.items()}

    def _save(self, checkpoint: Checkpoint) -> None:
        state = {"epochs": [asdict(epoch) for epoch in self.epochs], "step": self._step, "errors": self._errors}
        is_best = not self._step and self.best is self.epochs[-1]
        kept = {f"best-{name}": snapshot for name, snapshot in self._kept.items()}
        checkpoint.save(state, (self._kept if is_best else self._snapshots()) | kept)

    def _resume(self, checkpoint: Checkpoint, watcher: Watcher) -> None:
        state, saved = checkpoint.load()
        if state:
            self.epochs = [Epoch(**epoch) for epoch in state["epochs"]]
            self._step, self._errors = state["step"], _Errors(*state["errors"])
            self._kept = {name: saved[f"best-{name}"] for name in self.nets if self.epochs}
            for name, net in self.nets.items():
                net.restore(saved[name])
            watcher.say(f"Resuming in epoch {len(self.epochs) + 1}.")


def _blended(head: Floats, actor: Floats) -> Floats:
    """The two losses have unrelated units, so their gradients are weighed by length."""
    lengths = [np.sqrt(np.einsum("ij,ij->", gradient, gradient)) for gradient in (head, actor)]
    return head + np.float32(ACTOR_SHARE * lengths[0] / lengths[1] if lengths[1] else 0) * actor


def _measured(actions: Doubles, wanted: Doubles, miss: Doubles, rewards: Doubles) -> _Errors:
    """The actor is judged by its net lot alone, since the levels earn nothing by themselves."""
    lots = wanted[:, 0] - wanted[:, 3]
    parts = (actions[:, 0] - actions[:, 3] - lots, lots, miss, rewards)
    return _Errors(0, *(float(np.square(values).sum()) for values in parts))
