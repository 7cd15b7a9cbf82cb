"""One forward pass of the peer. Shapes are those of `ops`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import stop_gradient
from jax.nn import sigmoid

from tests.reference.peer import ops
from tests.reference.peer.ops import einsum, join, softplus, transpose


class Pass:
    """`mode` is "train" or "infer" (N streams), or "time" (N bars). Without `params` it records shapes in the net."""

    def __init__(self, net, mode, params=None, state=(), stats=(), n=None, key=None):
        self.net, self.options, self.mode = net, net.options, mode
        self.params, self.state, self.stats = params, dict(state), dict(stats)
        self.n, self.key = n, key
        self.recording = params is None
        self.imitation = 0.0

    def __call__(self, bars):
        """[N, rows, features and time] -> the forecast, [N, bars ahead, features]."""
        x = self.raft(self.embedding(bars, self.net.embedding), self.net.raft)
        return self.stfs(x, self.net.stfs)[0]

    # Storage

    def param(self, name, shape, kind, fan_in=None):
        if self.recording:
            self.net.param_specs[name] = (shape, kind, fan_in)
            return jnp.zeros(shape)
        return ops.activate(kind, self.params[name]) if self.mode == "train" else self.params[name]

    def per_element(self, name, x, kind):
        return self.param(f"{name}/{kind}", (x.shape[0], 1, *x.shape[2:]), kind)

    def carried(self, name, shape, dtype=jnp.float32):
        if self.recording:
            self.net.state_specs[name] = (shape, dtype)
            return jnp.zeros(shape, dtype)
        return self.state[name]

    def recur(self, name, cell, *inputs):
        """Runs cell(pass, *inputs), whose state lies under `name`. Along time this is a scan."""
        if self.mode != "time":
            return cell(self, *inputs)

        def body(state, rows):
            inner = Pass(self.net, "infer", self.params, state)
            output = cell(inner, *(row[None, None] for row in rows))
            return inner.state, output[0, 0]

        own = {key: value for key, value in self.state.items() if key.startswith(name + "/")}
        own, outputs = lax.scan(body, own, [x[0] for x in inputs], unroll=self.options.unroll)
        self.state.update(own)
        return outputs[None]

    # Linear layers

    def product(self, x, w):
        if x.size * w.shape[-1] <= self.options.small:  # a multiply and sum fuses with its neighbours
            return (x[..., None] * w[:, None, None]).sum(-2)
        return ops.split_product(x, w) if self.options.split and x.shape[1] > 1 else ops.product(x, w)

    def lin(self, name, x, width, bias=True, fan_in=None):
        k, fan_in = x.shape[0], fan_in or x.shape[-1]
        y = self.product(x, self.param(name + "/w", (k, x.shape[-1], width), "weight", fan_in))
        return y + self.param(name + "/b", (k, 1, 1, width), "weight", fan_in) if bias else y

    def oriented_lin(self, name, x, width, from_columns, to_columns):
        """`lin`, where the input or the output is stored as [channels, rows]."""
        if not self.options.columns:
            y = self.lin(name, transpose(x) if from_columns else x, width)
            return transpose(y) if to_columns else y
        k, fan_in = x.shape[0], x.shape[-2 if from_columns else -1]
        w = self.param(name + "/w", (k, width, fan_in) if to_columns else (k, fan_in, width), "weight", fan_in)
        b = self.param(name + "/b", (k, 1, width, 1) if to_columns else (k, 1, 1, width), "weight", fan_in)
        rows = "ir" if from_columns else "ri"
        if x.shape[1] > 1:
            return einsum(f"koi,kn{rows}->knor" if to_columns else f"kio,kn{rows}->knro", w, x) + b
        w, x = (w[0], x[0, 0]) if k == 1 else (w, x[:, 0])
        y = einsum(f"...oi,...{rows}->...or", w, x) if to_columns else einsum(f"...{rows},...io->...ro", x, w)
        return y.reshape((k, 1, *y.shape[-2:])) + b

    def grouped_columns(self, name, x, groups):
        k, n, width, rows = x.shape
        size, fan_in = width // groups, width + groups - 1
        w = self.param(name + "/w", (k, groups, size, size), "weight", fan_in)
        pieces = x.reshape(k, n, groups, size, rows)
        if self.options.grouped == "reduce":
            y = (w[:, None, ..., None] * pieces[:, :, :, None]).sum(-2)
        elif n == 1:
            y = einsum("goi,gir->gor", w.reshape(-1, size, size), pieces.reshape(-1, size, rows))
        else:
            y = einsum("kgoi,kngir->kngor", w, pieces)
        return y.reshape(x.shape) + self.param(name + "/b", (k, 1, width, 1), "weight", fan_in)

    def grouped_rows(self, name, x, groups):
        k, width = x.shape[0], x.shape[-1]
        size, fan_in = width // groups, width + groups - 1
        w = self.param(name + "/w", (k, groups, size, size), "weight", fan_in)
        pieces = x.reshape(k, -1, groups, size)
        if self.options.grouped == "reduce":
            y = (pieces[..., None] * w[:, None]).sum(-2)
        elif self.options.grouped == "dense":
            diagonal = w[:, :, :, None] * np.eye(groups, dtype=np.float32)[:, None, :, None]
            y = self.product(x, diagonal.reshape(k, width, width))
        else:
            y = einsum("krgi,kgio->krgo", pieces, w)
        return y.reshape(x.shape) + self.param(name + "/b", (k, 1, 1, width), "weight", fan_in)

    # Neurons

    def norm(self, name, x, noisy=False):
        scale, shift = self.per_element(name, x, "scale"), self.per_element(name, x, "shift")
        if self.mode == "train":
            x, mean, var = ops.running_norm(x, self.stats[name + "/mean"], self.stats[name + "/var"], self.n)
            self.stats[name + "/mean"], self.stats[name + "/var"] = stop_gradient((mean, var))
            if noisy:
                x = self.add_noise(x)
        return x * scale + shift

    def add_noise(self, x):
        first, second = jax.random.split(jax.random.fold_in(self.key, 0))
        alpha = 1 - 0.01 * jax.random.uniform(first)
        return jnp.sqrt(alpha) * x + jnp.sqrt(1 - alpha) * jnp.abs(jax.random.normal(second, x.shape)) * jnp.sign(x)

    def norm_spike(self, name, x):
        x = self.norm(name, x)
        theta, gate = self.per_element(name, x, "theta"), self.per_element(name, x, "gate")
        membrane = self.carried(name + "/membrane", x.shape)
        along_time = ops.integrate_by_pallas if self.options.pallas else ops.integrate_by_scan
        integrate = along_time if self.mode == "time" else ops.integrate
        self.state[name + "/membrane"], spikes = integrate(membrane, x, gate, theta)
        return spikes

    # Spiking blocks

    def stage(self, name, x, width):
        return self.norm_spike(name, softplus(self.lin(name, x, width)))

    def oriented_stage(self, name, x, width, from_columns, to_columns):
        return self.norm_spike(name, softplus(self.oriented_lin(name, x, width, from_columns, to_columns)))

    def bottleneck(self, name, x, channels, units, size, groups, flipped=False):
        """With `flipped`, the input and the output are stored as [channels, units]."""
        columns = self.options.columns
        if flipped and not columns:
            return transpose(self.bottleneck(name, transpose(x), channels, units, size, groups))
        x = self.oriented_stage(name + "/in", x, size * groups, flipped, columns)
        x = (self.grouped_columns if columns else self.grouped_rows)(name + "/group", x, groups)
        x = self.norm_spike(name + "/group", softplus(x))
        x = self.oriented_stage(name + "/out", x, channels, columns, flipped)
        if x.shape[-1 if flipped else -2] == units:
            return x
        if columns:
            return self.oriented_stage(name + "/units", x, units, not flipped, not flipped)
        return transpose(self.stage(name + "/units", transpose(x), units))

    def residual(self, name, x, channels, units):
        if x.shape[-2:] == (units, channels):
            return self.norm_spike(name, x)
        if x.shape[-1] != channels:
            x = self.stage(name + "/channels", x, channels)
        return x if x.shape[-2] == units else self.oriented_stage(name + "/units", x, units, True, True)

    def block(self, name, x, channels, units, size, groups):
        a = self.bottleneck(name + "/a", x, channels, units, size, groups)
        b = self.bottleneck(name + "/b", x, units, channels, size, groups, flipped=True)
        return self.norm_spike(name, a + b + self.residual(name + "/r", x, channels, units))

    # Recurrent layers

    def cell(self, name, from_input, previous, fan_in):
        hidden = previous.shape[-1]
        gates = from_input[..., : 2 * hidden] + self.lin(name + "/zr", previous, 2 * hidden, False, fan_in)
        z, r = jnp.split(sigmoid(gates), 2, -1)
        c = jnp.tanh(from_input[..., 2 * hidden :] + self.lin(name + "/c", r * previous, hidden, False, fan_in))
        return previous + z * (c - previous)

    def conv_gru_2d(self, name, x, hidden):
        """The input's share of each product is taken before the recurrence."""
        units, fan_in = x.shape[-2], x.shape[-1] + hidden
        from_x = self.lin(name + "/x", x, 3 * hidden, fan_in=fan_in)
        from_q = self.lin(name + "/q", transpose(self.lin(name + "/proj", x, hidden)), 3 * units, fan_in=2 * units)

        def step(run, from_x, from_q):
            h = run.carried(name + "/cell/h", (*from_x.shape[:-1], hidden))
            h = transpose(run.cell(name + "/across", from_q, transpose(h), 2 * units))
            h = run.cell(name, from_x, h, fan_in)
            run.state[name + "/cell/h"] = stop_gradient(h)
            return h

        return self.norm_spike(name, self.recur(name + "/cell", step, from_x, from_q))

    def correlate(self, name, x, depth):
        """Products of the spikes x with their last `depth` values, newest first. The ring holds them exactly."""
        _, n, units, width = x.shape
        ring = self.carried(name + "/ring", (1, n, units, depth, width), self.net.ring_type)
        head = self.carried(name + "/head", (), jnp.int32)
        if self.mode == "time":
            return self.correlate_along_time(name, x, ring, head)
        head = (head + depth - 1) % depth
        ring = lax.dynamic_update_slice_in_dim(ring, stop_gradient(x).astype(ring.dtype)[:, :, :, None], head, 3)
        self.state[name + "/ring"], self.state[name + "/head"] = ring, head
        products = einsum("knusc,knuc->knus", ring, x) if ring.dtype == x.dtype else ops.byte_products(ring, x)
        products = jnp.roll(products, -head, -1)
        if self.mode == "train":  # slot 0 holds x itself, so it has a second gradient term
            extra = ((x - stop_gradient(x)) * stop_gradient(x)).sum(-1, keepdims=True)
            products = products + jnp.where(np.arange(depth) == 0, extra, 0.0)
        return products

    def correlate_along_time(self, name, x, ring, head):
        """One dense product for each span of bars, of which the band below the diagonal is kept."""
        (_, n, units, width), depth = x.shape, ring.shape[3]
        recent = x[0].swapaxes(0, 1)
        line = join(jnp.roll(ring[0, 0], -head, 1)[:, ::-1], recent.astype(ring.dtype), axis=1)
        self.state[name + "/ring"] = line[:, -depth:][:, ::-1][None, None]
        self.state[name + "/head"] = jnp.zeros_like(head)
        span = 128 if n % 128 == 0 else n
        windows = jnp.stack([line[:, start + 1 : start + span + depth] for start in range(0, n, span)], 1)
        full = einsum("ubtc,ubsc->ubts", recent.reshape(units, -1, span, width), windows.astype(jnp.float32))
        flat = jnp.pad(full.reshape(units, n // span, -1), ((0, 0), (0, 0), (0, span)))
        band = flat.reshape(units, n, span + depth)[..., :depth][..., ::-1]
        return band.swapaxes(0, 1)[None]

    # Described layers

    def embedding(self, bars, layer):
        x, times = self.norm("input", bars[None, ..., :-1], noisy=True), bars[None, ..., -1]
        difference = jnp.pad(x[:, :, :-1] - x[:, :, 1:], ((0, 0), (0, 0), (0, 1), (0, 0)))
        width, periods = layer["window_out"], np.float32(layer["windows"])
        x = self.norm("embed", jnp.tanh(self.lin("embed", join(ops.row_norm(x), ops.row_norm(difference)), width)))
        frequencies = (width // 2 + 2 * len(periods) - 1) // (2 * len(periods))
        periods = lax.optimization_barrier(jnp.asarray(periods))  # a true division, not a reciprocal
        turns = lax.optimization_barrier(np.float32(np.pi) * (times[..., None] / periods))
        angle = turns[..., None, :] * np.float32(2.0 ** np.arange(1, frequencies + 1))[:, None]
        code = jnp.stack([jnp.sin(angle), jnp.cos(angle)], -1).reshape((*times.shape, -1))
        return x + jnp.pad(code, ((0, 0), (0, 0), (0, 0), (width - code.shape[-1], 0)))

    def raft(self, x, layer):
        size, groups, channels, units = layer["window"], layer["step"], layer["windows"][-1], layer["units"][-1]
        pair = join(x, x, axis=0)
        for i, shape in enumerate(zip(layer["windows"][1:], layer["units"][1:], strict=True)):
            pair = self.block(f"chains{i}", pair, *shape, size, groups)
        features, context = pair[:1], self.conv_gru_2d("context", pair[1:], channels)
        mix = ops.level_matrix(layer["count"], layer["layers"])
        levels = einsum("knua,as->knus", self.correlate("corr", features, len(mix)), mix)
        motion = self.block("motion", levels, channels, units, size, groups)
        update = self.conv_gru_2d("update", join(features, context, motion), channels)
        return self.norm_spike("tail", update + self.residual("skip", x, channels, units))

    def stfs(self, x, layer):
        """View 0 is the forecast. In training, four masked views get its gradient and are pulled towards it."""

        def project(name, views):
            y = softplus(self.lin(name + "/channels", views, layer["windows"][1]))
            return transpose(jnp.tanh(self.lin(name + "/time", transpose(y), layer["units"][1])))

        y = project("stfs", x)
        if self.mode == "train" or self.recording:
            _, n, rows, columns = x.shape
            by_row = by_column = jnp.zeros((n, 1, 1))
            if not self.recording:
                by_row, by_column = self.mask(1, n, rows)[:, :, None], self.mask(2, n, columns)[:, None]
            others = project("views", join(x * by_row, x * (1 - by_row), x * by_column, x * (1 - by_column), axis=0))
            self.imitation = 0.5 * jnp.square(others - stop_gradient(y)).sum() / n
            y = y + (others - stop_gradient(others)).sum(0, keepdims=True)
        return self.norm("head", y)

    def mask(self, salt, n, length):
        draws = jax.random.randint(jax.random.fold_in(self.key, salt), (n, length // 2, 1), 0, length)
        return (draws == np.arange(length)).any(1).astype(jnp.float32)
