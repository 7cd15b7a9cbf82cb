"""One time step of the oracle: its storage, and the layers that all others are made of.

Every tensor has the streams on axis 0. The formulas run on NumPy for values and on jax.numpy for gradients.
"""

from dataclasses import dataclass
from itertools import accumulate

import jax
import numpy as np

NONE, TANH, SIGMOID, LRELU, SOFTPLUS, GELU, MINUS_SOFTPLUS, ELU = range(-1, 7)


@dataclass(frozen=True)
class Settings:
    quirks: frozenset
    flags: dict
    training: bool
    epsilon: float
    surrogate_width: float | None
    stfs_views: bool
    loaded: bool
    cleared: bool = False


class Step:
    """Reads `arrays` and `state`, and collects their successors in `next_arrays` and `next_state`.

    State that is read for the first time is added to `state`, with its initial value.
    """

    def __init__(self, xp, settings, arrays, state):
        self.xp, self.settings, self.quirks = xp, settings, settings.quirks
        self.state, self.next_state = state, {}
        self.next_arrays = dict(arrays)
        self.batch = None  # the Norm window of the top-level layer that is running
        self.extra_objective = 0.0
        self.threshold_margin = self.window_margin = np.inf

    # Storage and modes

    def constant(self, x):
        return x if self.xp is np else jax.lax.stop_gradient(x)

    def with_gradient_of(self, value, surrogate):
        return self.constant(value) + (surrogate - self.constant(surrogate))

    def array(self, path):
        return self.next_arrays[path]

    def store(self, path, value):
        self.next_arrays[path] = self.constant(value)

    def carried(self, path, shape, initial=0.0):
        if path in self.next_state:
            return self.next_state[path]
        return self.state.setdefault(path, np.full(shape, initial))

    def carry(self, path, value):
        self.next_state[path] = self.constant(value)
        return value

    def starts_with_ones(self):
        return "ones_state" in self.quirks and not self.settings.cleared

    def trains(self, path, live=False):
        """A layer without a flag of its own follows its owner, unless the library's switch misses it (`live`)."""
        flags = self.settings.flags
        if live and "live_norms" in self.quirks and path not in flags:
            return True
        while path and path not in flags:
            path = path.rpartition("/")[0]
        return bool(flags.get(path, self.settings.training))

    # Operations without parameters

    def finite(self, x, otherwise=0.0):
        return self.xp.where(self.xp.isfinite(x), x, otherwise) if "sanitize" in self.quirks else x

    def fit(self, x, length):
        """Cuts or zero-pads the last axis."""
        missing = max(0, length - x.shape[-1])
        return self.xp.pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, missing)])

    def read_as(self, x, *shape):
        return self.fit(flat(x), int(np.prod(shape))).reshape(len(x), *shape)

    def join(self, *parts):
        return self.xp.concatenate(parts, -1)

    def activate(self, code, z):
        xp = self.xp

        def sigmoid(z):
            return 1 / (1 + xp.exp(-xp.clip(z, -20, 20)))

        functions = {
            NONE: lambda z: z,
            TANH: xp.tanh,
            SIGMOID: sigmoid,
            LRELU: lambda z: xp.where(z < 0, 0.01 * z, z),
            SOFTPLUS: lambda z: xp.logaddexp(z, 0),
            GELU: lambda z: z * sigmoid(1.702 * z),
            MINUS_SOFTPLUS: lambda z: -xp.logaddexp(z, 0),
            ELU: lambda z: xp.where(z < 0, xp.expm1(xp.minimum(z, 0)), z),
        }
        return functions[code](self.finite(z))

    def row_norm(self, x):
        xp, clean = self.xp, self.finite(x)
        centred = clean - clean.mean(-1, keepdims=True)
        variance = (centred**2).sum(-1, keepdims=True) / max(1, x.shape[-1] - 1)
        variance = xp.where(variance > 1, variance, 1.0)
        y = centred / (variance if "normalize" in self.quirks else xp.sqrt(variance))
        return xp.where(xp.isfinite(x), y, 0.0) if "sanitize" in self.quirks else y

    def multiply(self, a, b):
        if "element_mult" not in self.quirks:
            return a * b
        written = np.arange(flat(a).shape[1]).reshape(a.shape[1:]) // 4 % 2 == 0
        return self.xp.where(written, a * b, 1.0)

    def join_three(self, a, b, c):
        if "concat" not in self.quirks:
            return self.join(a, b, c)
        # The library appends a fourth part, which displaces every row after the first.
        too_long = self.join(a, b, c, self.read_as(a, *c.shape[1:]))
        return self.read_as(too_long, a.shape[1], a.shape[2] + b.shape[2] + c.shape[2])

    def stack(self, path, x, depth):
        """The stack [V, depth, D] that x [V, D] is about to enter."""
        ones = self.starts_with_ones() and not self.settings.loaded
        return self.carried(f"{path}/stack", (*x.shape[:2], depth, x.shape[2]), float(ones))

    def push(self, path, x, depth):
        older = self.stack(path, x, depth)[:, :, :-1]
        return self.carry(f"{path}/stack", self.xp.concatenate([self.finite(x)[:, :, None], older], 2))

    # Linear layers

    def weights(self, path):
        return self.finite(self.array(f"{path}/weight")), self.finite(self.array(f"{path}/bias"))

    def dense(self, path, x, activation):
        weight, bias = self.weights(path)
        return self.activate(activation, self.finite(x) @ weight.T + bias)

    def conv(self, path, windows, activation):
        """[V, U, W] -> [V, U, F], by the weights of the first V variables."""
        weight, bias = (array[: windows.shape[1]] for array in self.weights(path))
        return self.activate(activation, self.xp.einsum("svuw,vfw->svuf", self.finite(windows), weight) + bias[:, None])

    def lin(self, path, x, activation):
        """[rows, W] -> [rows, F]."""
        return self.conv(path, x[:, None], activation)[:, 0]

    def grouped(self, path, x, widths, activation):
        """[..., sum(widths)] -> [..., pieces * F]."""
        (weight, bias), x = self.weights(path), self.finite(x)
        pieces = [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]
        outputs = [x[..., piece] @ weight[:, piece].T + bias[k] for k, piece in enumerate(pieces)]
        return self.activate(activation, self.join(*outputs))

    # Norm

    def norm(self, path, x, activation=NONE, *, epsilon=None, live=False, noise=None):
        """Normalises each element over time. `noise` [n + 1] selects the noisy variant."""
        holds = "norm_start" in self.quirks and f"{path}/held" in self.next_arrays
        held = self.xp.broadcast_to(self.array(f"{path}/held"), flat(x).shape) if holds else None
        if self.batch <= 1:
            return held.reshape(x.shape) if holds else x
        epsilon = self.settings.epsilon if epsilon is None else epsilon
        if not self.trains(path, live):
            return self._rescale(path, self._normalise_frozen(path, flat(x), epsilon), activation).reshape(x.shape)

        z, statistics = self._normalise_running(path, flat(x), epsilon, noise)
        y = self._rescale(path, z, activation)
        if holds:
            first = self.carried(f"{path}/first", (), True)
            self.carry(f"{path}/first", np.asarray(False))
            y = self.xp.where(first, held, y)
            statistics = {name: self.xp.where(first, self.array(name), new) for name, new in statistics.items()}
        for name, new in statistics.items():
            self.store(name, new)
        return y.reshape(x.shape)

    def _rescale(self, path, z, activation):
        gamma, beta = self.finite(self.array(f"{path}/gamma"), 1.0), self.finite(self.array(f"{path}/beta"))
        return self.activate(activation, gamma * z + beta)

    def _statistics(self, path):
        return self.finite(self.array(f"{path}/mean")), self.finite(self.array(f"{path}/variance"))

    def _normalise_frozen(self, path, x, epsilon):
        mean, variance = self._statistics(path)
        return (self.finite(x) - mean) / self.xp.sqrt(self.xp.where(variance <= 0, 1.0, variance) + epsilon)

    def _normalise_running(self, path, x, epsilon, noise):
        xp, streams = self.xp, len(x)
        x = self.finite(x) if noise is None else x  # the library's noisy variant filters nothing
        mean, variance = self._statistics(path)
        n = xp.minimum(self.array(f"{path}/count") + streams, max(self.batch, streams))
        mean = mean + (x - mean).sum(0) / n
        variance = variance * (1 - streams / n) + ((x - mean) ** 2).sum(0) / n
        z = (x - mean) / xp.sqrt(xp.where(variance <= 0, 1.0, variance) + epsilon)
        if noise is not None:
            z = xp.where(variance <= 0, 0.0, self.finite(z))
            alpha = 1 - 0.01 * noise[:, -1:]
            z = xp.sqrt(alpha) * z + xp.sqrt(1 - alpha) * xp.abs(noise[:, :-1]) * xp.sign(z)
        variance = xp.where(variance <= 0, 1.0 if noise is None else 0.0, variance)
        return z, {f"{path}/mean": mean, f"{path}/variance": variance, f"{path}/count": n}

    # Spikes

    def params(self, path, activation, owner_trains=True):
        value = self.activate(activation, self.array(f"{path}/weight"))
        if "cached_params" not in self.quirks:
            return value
        if owner_trains and self.trains(path):
            self.store(f"{path}/cache", value)
            return value
        return self.next_arrays.get(f"{path}/cache", np.ones(value.shape))

    def spike(self, path, x):
        xp, width = self.xp, self.settings.surrogate_width
        theta = self.finite(self.params(f"{path}/threshold", SOFTPLUS, self.trains(path)))
        gate = self.finite(self.params(f"{path}/gate", SIGMOID, self.trains(path)), 0.5)
        u = gate * self.finite(flat(x)) + (1 - gate) * self.carried(f"{path}/membrane", flat(x).shape)
        spikes = xp.where(xp.abs(u) >= theta, xp.sign(u), 0.0)
        self.carry(f"{path}/membrane", u - spikes * theta)

        distance = xp.abs(xp.abs(u) - theta)
        self.threshold_margin = xp.minimum(self.threshold_margin, distance.min())
        surrogate = u - xp.sign(u) * theta
        if width is not None:
            self.window_margin = xp.minimum(self.window_margin, xp.abs(distance - width).min())
            surrogate = xp.where(distance < width, surrogate, 0.0)
        return self.with_gradient_of(spikes, surrogate).reshape(x.shape)

    def norm_spike(self, path, x, live=False):
        return self.spike(f"{path}/spike", self.norm(f"{path}/norm", x, live=live))


def flat(x):
    return x.reshape(len(x), -1)


def transpose(x):
    return x.swapaxes(-1, -2)
