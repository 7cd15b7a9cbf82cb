"""One time step of the oracle: its storage, and the layers that all others are made of.

Every tensor has the streams on axis 0. The formulas use `xp`, which is NumPy or jax.numpy.
"""

from dataclasses import dataclass
from itertools import accumulate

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
    neck_batches: dict
    cleared: bool = False


class Step:
    """Reads `arrays` and `state`, and collects their successors in `next_arrays` and `next_state`.

    State that is read for the first time is added to `state`, with its initial value. `constant` stops a
    gradient.
    """

    def __init__(self, xp, constant, settings, arrays, state):
        self.xp, self.constant, self.settings, self.quirks = xp, constant, settings, settings.quirks
        self.state, self.next_state = state, {}
        self.next_arrays = dict(arrays)
        self.batch = None  # the Norm window of the top-level layer that is running
        self.second = None  # the net's second input
        self.encoded = {}  # the stage outputs of each encoder, from its latest application
        self._missed = set()
        self.extra_objective = 0.0
        self.threshold_margin = self.window_margin = np.inf

    # Storage and modes

    def with_gradient_of(self, value, surrogate):
        return self.constant(value) + (surrogate - self.constant(surrogate))

    def array(self, path):
        return self.next_arrays[path]

    def store(self, path, value):
        self.next_arrays[path] = self.constant(value)

    def carried(self, path, shape, initial=0.0):
        if path in self.next_state:
            return self.next_state[path]
        return self.state.setdefault(path, np.full(shape, initial)).reshape(shape)

    def hidden(self, path, x, width):
        """A recurrent state with a row of `width` for each row of x."""
        return self.carried(path, (*x.shape[:2], width), float(self.starts_with_ones()))

    def carry(self, path, value):
        self.next_state[path] = self.constant(value)
        return value

    def starts_with_ones(self):
        return "ones_state" in self.quirks and not self.settings.cleared

    def missed(self, path):
        """Marks, and returns, the path of a layer that the library's switch to eval mode does not reach."""
        if "live_norms" in self.quirks:
            self._missed.add(path)
        return path

    def trains(self, path):
        """A layer without a flag of its own follows its owner, unless it is missed."""
        flags = self.settings.flags
        while path and path not in flags:
            if path in self._missed:
                return True
            path = path.rpartition("/")[0]
        return bool(flags.get(path, self.settings.training))

    # Operations without parameters

    def finite(self, x, otherwise=0.0):
        return self.xp.where(self.xp.isfinite(x), x, otherwise) if "sanitize" in self.quirks else x

    def fit(self, x, length, fill=0.0):
        """Cuts or pads the last axis."""
        missing = length - x.shape[-1]
        return self.join(x, np.full((*x.shape[:-1], missing), fill)) if missing > 0 else x[..., :length]

    def read_as(self, x, *shape, fill=0.0):
        return self.fit(flat(x), int(np.prod(shape)), fill).reshape(len(x), *shape)

    def truncate(self, x, size):
        """x after passing through a buffer of only `size` values."""
        return self.read_as(flat(x)[:, :size], *x.shape[1:])

    def gather(self, x, positions):
        """Indexes the last axis, which reads as 0 past its end."""
        return self.fit(x, positions.max() + 1)[..., positions]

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

    def softmax(self, x):
        xp, x = self.xp, self.finite(x, -np.inf)
        largest = self.finite(self.constant(x).max(-1, keepdims=True))
        powers = xp.exp(x - largest)
        total = powers.sum(-1, keepdims=True)
        return powers / xp.where(total == 0, 1.0, total)

    def max_pool(self, x, positions):
        """The largest of each row of `positions` that lies inside x. Every tie gets the whole gradient."""
        windows, inside = self.gather(x, positions), positions < x.shape[1]
        inside[:, 0] = True  # a window wholly outside reads a 0
        largest = self.xp.where(inside, self.constant(windows), -np.inf).max(-1)
        ties = inside & (windows == largest[..., None])
        return self.with_gradient_of(largest, self.xp.where(ties, windows, 0.0).sum(-1))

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

    def join_many(self, a, b, c, d=None):
        joined = self.join(a, b, c) if d is None else self.join(a, b, c, d)
        if "concat" not in self.quirks:
            return joined
        # The library always writes a fourth part, as wide as the third, into a buffer that starts as ones.
        written = self.join(a, b, c, self.read_as(a if d is None else d, *c.shape[1:]))
        return self.read_as(written, *joined.shape[1:], fill=1.0)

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
        return self.activate(activation, self.finite(windows) @ transpose(weight) + bias[:, None])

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

    def norm(self, path, x, activation=NONE, *, epsilon=None, noise=None):
        """Normalises each element over time. `noise` [n + 1] selects the noisy variant."""
        holds = "norm_start" in self.quirks and f"{path}/held" in self.next_arrays
        held = self.xp.broadcast_to(self.array(f"{path}/held"), flat(x).shape) if holds else None
        if self.batch <= 1:
            return held.reshape(x.shape) if holds else x
        epsilon = self.settings.epsilon if epsilon is None else epsilon
        if not self.trains(path):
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
        theta = self.finite(self.params(f"{path}/threshold", SOFTPLUS, self.trains(path)))
        gate = self.finite(self.params(f"{path}/gate", SIGMOID, self.trains(path)), 0.5)
        u = gate * self.finite(flat(x)) + (1 - gate) * self.carried(f"{path}/membrane", flat(x).shape)
        spikes = self.fire(u, theta)
        self.carry(f"{path}/membrane", u - spikes * theta)
        return spikes.reshape(x.shape)

    def fire(self, u, theta):
        xp, width = self.xp, self.settings.surrogate_width
        spikes = xp.where(xp.abs(u) >= theta, xp.sign(u), 0.0)
        distance = self.constant(xp.abs(xp.abs(u) - theta))
        self.threshold_margin = xp.minimum(self.threshold_margin, distance.min())
        surrogate = u - xp.sign(u) * theta
        if width is not None:
            self.window_margin = xp.minimum(self.window_margin, xp.abs(distance - width).min())
            surrogate = xp.where(distance < width, surrogate, 0.0)
        return self.with_gradient_of(spikes, surrogate)

    def norm_spike(self, path, x):
        return self.spike(f"{path}/spike", self.norm(f"{path}/norm", x))


def flat(x):
    return x.reshape(len(x), -1)


def transpose(x):
    return x.swapaxes(-1, -2)
