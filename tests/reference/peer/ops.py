"""The peer's operations, with hand-written gradients wherever they beat autodiff.

Activations are [K, N, rows, channels]. K stacks sub-networks of equal shape, so that they share launches.
N counts streams, or consecutive bars of one stream.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import stop_gradient
from jax.nn import sigmoid

einsum = partial(jnp.einsum, precision="highest")


def transpose(x):
    return jnp.swapaxes(x, -1, -2)


def join(*parts, axis=-1):
    return jnp.concatenate(parts, axis)


@jax.custom_jvp
def softplus(z):
    """ln(1 + e) as a series in e / (2 + e): exact to float32, and four times as fast as log1p on a CPU."""
    e = jnp.exp(-jnp.abs(z))
    s = e / (2 + e)
    q = s * s
    return jnp.maximum(z, 0) + s * (
        2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    )


softplus.defjvps(lambda dz, _, z: dz * sigmoid(z))


def activate(kind, w):
    """A Params layer is f(w + b). Both start equal and take equal steps, so one number stands for both."""
    function = {"theta": softplus, "gate": sigmoid, "conv_theta": sigmoid, "free": lambda z: z}.get(kind)
    return function(2 * w) if function else w


ACTIVATIONS = {
    "None": lambda z: z,
    "TANH": jnp.tanh,
    "SIGMOID": sigmoid,
    "LReLU": jax.nn.leaky_relu,
    "SoftPlus": softplus,
    "GELU": lambda z: z * sigmoid(1.702 * z),
}


def row_norm(x, by_variance=False):
    x = x - x.mean(-1, keepdims=True)
    variance = jnp.maximum(jnp.square(x).sum(-1, keepdims=True) / (x.shape[-1] - 1), 1.0)
    return x / variance if by_variance else x * lax.rsqrt(variance)


# Spikes


def threshold_spikes(u, theta):
    return jnp.where(u >= theta, 1.0, jnp.where(u <= -theta, -1.0, 0.0))  # theta > 0, so u = 0 never fires


@jax.custom_jvp
def fire(u, theta):
    return threshold_spikes(u, theta)


@fire.defjvp
def _fire_jvp(primals, tangents):
    (u, theta), (du, dtheta) = primals, tangents
    return threshold_spikes(u, theta), du - jnp.sign(u) * dtheta


def integrate(membrane, x, gate, theta):
    u = gate * x + (1 - gate) * membrane
    spikes = fire(u, theta)
    return stop_gradient(u - spikes * theta), spikes


def integrate_by_scan(membrane, x, gate, theta):
    """The membrane recurrence along axis 1."""
    membrane, spikes = lax.scan(
        lambda previous, row: integrate(previous, row, gate[:, 0], theta[:, 0]), membrane[:, 0], x.swapaxes(0, 1)
    )
    return membrane[:, None], spikes.swapaxes(0, 1)


def integrate_by_pallas(membrane, x, gate, theta):
    """The same as one GPU kernel: each thread keeps its membrane in a register."""
    from jax.experimental import pallas

    settings = {"interpret": True}
    if jax.default_backend() != "cpu":
        from jax.experimental.pallas import triton

        settings = {"compiler_params": triton.CompilerParams(num_warps=4, num_stages=1)}
    k, bars, used = x.shape[0], x.shape[1], x[0, 0].size
    lanes, burst = 128, np.gcd(bars, 16).item()
    size = used + -used % lanes

    def kernel(membrane_in, x_in, gate_in, theta_in, membrane_out, spikes_out):
        gate, theta = gate_in[0, :], theta_in[0, :]

        def body(i, previous):
            rows = [x_in[i * burst + j, :] for j in range(burst)]
            for j, row in enumerate(rows):
                u = gate * row + (1 - gate) * previous
                spikes_out[i * burst + j, :] = spikes = threshold_spikes(u, theta).astype(u.dtype)
                previous = u - spikes * theta
            return previous

        membrane_out[0, :] = lax.fori_loop(0, bars // burst, body, membrane_in[0, :])

    one, many = (pallas.BlockSpec((None, rows, lanes), lambda a, b: (a, 0, b)) for rows in (1, bars))
    call = pallas.pallas_call(
        kernel,
        [jax.ShapeDtypeStruct((k, rows, size), x.dtype) for rows in (1, bars)],
        grid=(k, size // lanes),
        in_specs=[one, many, one, one],
        out_specs=[one, many],
        **settings,
    )
    padding = ((0, 0), (0, 0), (0, size - used))
    last, spikes = call(*(jnp.pad(array.reshape(k, -1, used), padding) for array in (membrane, x, gate, theta)))
    return last[..., :used].reshape(membrane.shape), spikes[..., :used].reshape(x.shape)


# Norm


@jax.custom_vjp
def running_norm(x, mean, var, n):
    """Folds the N samples of x into statistics over n samples, then normalises. The gradient is exact."""
    return _running_norm_forward(x, mean, var, n)[0]


def _running_norm_forward(x, mean, var, n):
    mean = mean + (x - mean).sum(1, keepdims=True) * (1 / n)
    var = var * (1 - x.shape[1] / n) + jnp.square(x - mean).sum(1, keepdims=True) * (1 / n)
    var = jnp.where(var > 1e-30, var, 1.0)
    inverse = lax.rsqrt(var)
    h = (x - mean) * inverse
    return (h, mean, var), (h, inverse, n)


def _running_norm_backward(saved, cotangents):
    (h, inverse, n), g = saved, cotangents[0]

    def share(a):
        return a.sum(1, keepdims=True) * (1 / n)

    return inverse * (g - share(g) - (h - share(h)) * share(g * h)), None, None, None


running_norm.defvjp(_running_norm_forward, _running_norm_backward)


# Products


def product(x, w):
    rows = x.reshape(len(x), -1, x.shape[-1])
    y = einsum("ri,io->ro", rows[0], w[0]) if len(x) == 1 else einsum("kri,kio->kro", rows, w)
    return y.reshape(x.shape[:-1] + w.shape[-1:])


@jax.custom_vjp
def split_product(x, w):
    """`product`, with the weight's gradient taken for each stream: one long thin product would idle a GPU."""
    return product(x, w)


def _split_product_backward(saved, g):
    x, w = saved
    return product(g, transpose(w)), lax.optimization_barrier(einsum("knri,knro->knio", x, g)).sum(1)


split_product.defvjp(lambda x, w: (product(x, w), (x, w)), _split_product_backward)


@jax.custom_vjp
def byte_products(ring, x):
    """Products of x with each slot of an int8 ring."""
    return (ring.astype(jnp.float32) * x[:, :, :, None]).sum(-1)


byte_products.defvjp(
    lambda ring, x: (byte_products(ring, x), ring),
    lambda ring, g: (None, (ring.astype(jnp.float32) * g[..., None]).sum(3)),
)


def level_matrix(depth, levels):
    """Each level of the multi-scale stack is a fixed mix of past inputs: [age of the input, level * depth + slot]."""
    taps = np.zeros((levels, 2**levels), np.float32)
    taps[0, 0] = 1
    for level in range(1, levels):
        taps[level] = taps[level - 1]
        taps[level, 2**level : min(2 ** (level + 1), depth + 1)] += 1
        taps[level] /= 2**level
    matrix = np.zeros((depth + 2**levels - 1, levels, depth), np.float32)
    for slot in range(depth):
        matrix[slot : slot + 2**levels, :, slot] = taps.T
    return matrix.reshape(-1, levels * depth)


# Adam


def adam_rate(rate, step):
    t = step.astype(jnp.float32)
    return rate * jnp.sqrt(-jnp.expm1(t * np.float32(np.log(0.999)))) / -jnp.expm1(t * np.float32(np.log(0.9)))


def adam(w, m, v, g, rate, clip=0.01, epsilon=1e-8):
    g = jnp.clip(g, -clip, clip)
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w - rate * m / (jnp.sqrt(v) + epsilon), m, v
