"""The peer's compiled workloads. Each builder returns a function that does one run, and the bars in that run.

Only `step` pays for transfers: the others keep their inputs and results on the device.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.reference.peer import ops
from tests.reference.peer.net import Learner, Net
from tests.reference.peer.options import BEST

RATE = 3e-4


def build(workload: str, encoder: list[dict], head: list[dict], bars: int) -> tuple[Callable, int]:
    """Compiles one of the workloads in `BEST` for JAX's default device."""
    backend = jax.default_backend()
    net = Net(encoder, head, BEST[backend][workload], "float32" if backend == "cpu" else "int8")
    return BUILDERS[workload](net, bars)


def random_bars(net, rng, count, streams):
    """Sliding windows over independent random series with hourly times: [count, streams, rows, columns]."""
    rows, columns = net.sample_shape
    series = rng.normal(size=(count + rows, streams, columns)).astype(np.float32)
    series[..., -1] = 1.7e9 + 3600 * np.arange(count + rows)[:, None]
    return np.ascontiguousarray(series[np.arange(count)[:, None] + np.arange(rows)[::-1]].swapaxes(1, 2))


class Packing:
    """Converts between a dict of arrays and a pair: one buffer of its float32 members, and a dict of the rest."""

    def __init__(self, tree):
        self.shapes = {name: array.shape for name, array in tree.items() if array.dtype == jnp.float32}

    def pack(self, tree, xp=jnp):
        rest = {name: array for name, array in tree.items() if name not in self.shapes}
        return xp.concatenate([tree[name].ravel() for name in self.shapes]), rest

    def pack_on_host(self, tree):
        return jax.device_put(self.pack(jax.device_get(tree), np))

    def unpack(self, buffer, rest):
        tree, start = dict(rest), 0
        for name, shape in self.shapes.items():
            end = start + np.prod(shape)
            tree[name], start = buffer[start:end].reshape(shape), end
        return tree


def compile_for(net, function, *arguments, **placement):
    lowered = jax.jit(function, donate_argnums=0, **placement).lower(*arguments)
    return lowered.compile(net.options.compiler_flags())


def build_step(net, _bars):
    frozen, state = net.frozen_params(), net.zero_state()
    inputs = random_bars(net, np.random.default_rng(2), 256, 1)
    packing, flat, pinned = Packing(state), net.options.flat, net.options.pinned
    state = packing.pack_on_host(state) if flat else state

    def step(state, bar):  # the weights are constants of the program, so a call passes none
        state, forecast = net.infer(frozen, packing.unpack(*state) if flat else state, bar)
        return packing.pack(state) if flat else state, forecast

    placement = {}
    if pinned:
        host = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
        placement["out_shardings"] = (None, host)
    program, feed = compile_for(net, step, state, inputs[0], **placement), cycle(inputs)

    def run():
        nonlocal state
        state, forecast = program(state, next(feed))
        while pinned and not forecast.is_ready():
            pass
        return np.asarray(forecast)

    return run, 1


def build_history(net, bars, by_layers):
    frozen, state = jax.device_put(net.frozen_params()), net.zero_state()
    chunk = min(net.options.chunk, bars) if by_layers else bars
    calls = bars // chunk
    inputs = random_bars(net, np.random.default_rng(2), calls * chunk, 1)[:, 0]
    inputs = [jax.device_put(part) for part in np.split(inputs, calls)]

    def layers(state, frozen, bars):
        return net.history(frozen, state, bars)

    def scan(state, frozen, bars):
        def body(state, bar):
            state, forecast = net.infer(frozen, state, bar[None])
            return state, forecast[0]

        return lax.scan(body, state, bars)

    program = compile_for(net, layers if by_layers else scan, state, frozen, inputs[0])

    def run():
        nonlocal state
        for part in inputs:
            state, forecast = program(state, frozen, part)
        return forecast.block_until_ready()

    return run, calls * chunk


def learn_by_array(net, old, sample):
    gradients, (stats, state, mse) = jax.grad(net.loss, has_aux=True)(old.params, old, *sample)
    rate, params, m, v = ops.adam_rate(RATE, old.steps + 1), {}, {}, {}
    for name in old.params:
        params[name], m[name], v[name] = ops.adam(old.params[name], old.m[name], old.v[name], gradients[name], rate)
    return Learner(params, m, v, stats, state, old.steps + 1, old.key), mse


def learn_packed(net, packing, old, sample):
    gradients, (stats, state, mse) = jax.grad(net.loss, has_aux=True)(packing.unpack(old.params, {}), old, *sample)
    moved = ops.adam(old.params, old.m, old.v, packing.pack(gradients)[0], ops.adam_rate(RATE, old.steps + 1))
    return Learner(*moved, stats, state, old.steps + 1, old.key), mse


def build_learn(net, bars, streams):
    rng, learner = np.random.default_rng(2), net.new_learner(streams)
    updates = max(1, min(net.options.chunk, bars // streams))
    inputs = random_bars(net, rng, updates, streams)
    data = jax.device_put((inputs, rng.normal(size=(updates, streams, *net.forecast_shape)).astype(np.float32)))
    learn = partial(learn_by_array, net)
    if net.options.flat:
        packing = Packing(learner.params)
        packed = {field: packing.pack_on_host(getattr(learner, field))[0] for field in ("params", "m", "v")}
        learner, learn = learner._replace(**packed), partial(learn_packed, net, packing)

    def epoch(learner, data):
        return lax.scan(learn, learner, data)

    program = compile_for(net, epoch, learner, data)

    def run():
        nonlocal learner
        learner, mse = program(learner, data)
        return mse.block_until_ready()

    return run, updates * streams


BUILDERS = {
    "step": build_step,
    "history:scan": partial(build_history, by_layers=False),
    "history:layers": partial(build_history, by_layers=True),
    "learn-1": partial(build_learn, streams=1),
    "learn-64": partial(build_learn, streams=64),
}
