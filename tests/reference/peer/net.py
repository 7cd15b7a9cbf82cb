"""The peer's parameters, state and loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tests.reference.peer.layers import Pass

THRESHOLD = 0.3
INITIAL = {"scale": 1, "shift": 0, "gate": 0, "theta": np.log(np.expm1(THRESHOLD)) / 2}


class Learner(NamedTuple):
    params: dict
    m: dict  # Adam's moments
    v: dict
    stats: dict  # running means and variances, shared by all streams
    state: dict  # membranes, hidden states and the ring, one set for each stream
    steps: jax.Array
    key: jax.Array


class Net:
    """Built from the descriptions of the RAFT preset, as dicts.

    A sample is [rows, features + 1]: the newest bar first, and its time in the last column.
    """

    def __init__(self, encoder, head, options, ring_type):
        _, input_norm, differences, self.embedding, self.raft = encoder
        self.stfs, self.options, self.ring_type = head[1], options, np.dtype(ring_type)
        self.norm_window = input_norm["batch"]
        self.sample_shape = (differences["count"], differences["layers"] + 1)
        self.param_specs, self.state_specs = {}, {}
        sample = jax.ShapeDtypeStruct((1, *self.sample_shape), jnp.float32)
        self.forecast_shape = jax.eval_shape(lambda bars: Pass(self, "infer")(bars), sample).shape[1:]

    def zero_state(self, streams=1):
        state = {
            name: np.zeros((shape[0], streams, *shape[2:]) if shape else (), dtype)
            for name, (shape, dtype) in self.state_specs.items()
        }
        return jax.device_put(state)

    def initial_params(self):
        rng, params = np.random.default_rng(0), {}
        for name, (shape, kind, fan_in) in self.param_specs.items():
            if kind == "weight":
                params[name] = np.float32(rng.uniform(-1, 1, shape) / np.sqrt(fan_in + 1))
            else:
                params[name] = np.full(shape, INITIAL[kind], np.float32)
        return params

    def new_learner(self, streams):
        params = self.initial_params()
        m, v = ({name: np.zeros_like(w) for name, w in params.items()} for _ in range(2))
        stats = {
            name.removesuffix("scale") + column: np.zeros(shape, np.float32)
            for name, (shape, kind, _) in self.param_specs.items()
            if kind == "scale"
            for column in ("mean", "var")
        }
        shared = jax.device_put((params, m, v, stats))
        return Learner(*shared, self.zero_state(streams), jnp.int32(0), jax.random.PRNGKey(0))

    def frozen_params(self):
        """Random values for inference, with the statistics folded in, under which spikes fire at every depth."""
        rng, frozen = np.random.default_rng(1), self.initial_params()
        ranges = {"scale": (1, 3), "shift": (-0.2, 0.2), "gate": (0.3, 0.7), "theta": (0.1, 0.6)}
        for name, (shape, kind, _) in self.param_specs.items():
            if kind in ranges:
                frozen[name] = rng.uniform(*ranges[kind], shape).astype(np.float32)
            stem = name.removesuffix("shift")
            if kind == "shift" and stem + "w" in frozen:  # centre the SoftPlus before this Norm
                frozen[name] -= 0.7 * frozen[stem + "scale"]
        return frozen

    def infer(self, frozen, state, bars):
        """One bar of each stream. Returns the new state and the forecasts."""
        run = Pass(self, "infer", frozen, state)
        forecast = run(bars)
        return run.state, forecast

    def history(self, frozen, state, bars):
        """Consecutive bars of one stream, layer by layer. The result is that of `infer`, bar by bar."""
        run = Pass(self, "time", frozen, state)
        forecast = run(bars)
        return run.state, forecast

    def loss(self, params, learner, bars, target):
        """Half the squared error of each stream, with the new statistics, the new state and the mean squared error."""
        n = jnp.minimum(1.0 + (learner.steps + 1.0) * len(bars), self.norm_window)
        key = jax.random.fold_in(learner.key, learner.steps)
        run = Pass(self, "train", params, learner.state, learner.stats, n, key)
        squares = jnp.square(run(bars) - target)
        return 0.5 * squares.sum() / len(bars) + run.imitation, (run.stats, run.state, squares.mean())
