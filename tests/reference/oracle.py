"""A plain float64 model of a net, against which the engine's outputs and gradients are checked.

Values come from NumPy, which needs no compilation. Gradients come from JAX's autodiff of the same formulas.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from neuronet.description import LayerDescription
from tests.reference.layers import EMBEDDINGS, apply_net, position_code
from tests.reference.step import Settings, Step

TRAINABLE = ("weight", "bias", "gamma", "beta")
# The nets are tiny, so compiling is the whole cost.
QUICK_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_disable_hlo_passes": "algsimp,cse,reshape-mover,constant_folding",
}


class Oracle:
    """`arrays` holds parameters and statistics by path, and `state` the membranes, hidden states and stacks.

    `flags` maps a layer's path to its training flag, and overrides `training`. With `twice`, each layer L
    gives L(x) + 2 L(x / 2), as two time steps.
    """

    def __init__(
        self,
        descriptions,
        arrays,
        *,
        quirks=frozenset(),
        flags=None,
        training=True,
        epsilon=1e-5,
        surrogate_width=1.0,
        stfs_views=False,
        streams=1,
        loaded=False,
        twice=False,
    ):
        self.layers, self.streams, self.twice = [LayerDescription.of(layer) for layer in descriptions], streams, twice
        self.arrays = {path: np.array(array, np.float64) for path, array in arrays.items()}
        self.state = {}
        self.settings = Settings(
            frozenset(quirks), dict(flags or {}), training, epsilon, surrogate_width, stfs_views, loaded
        )
        self.threshold_margin = self.window_margin = np.inf
        self._differentiate = None

    @property
    def margin(self):
        """How near any membrane has come to its threshold or to the surrogate's edge, where rounding decides."""
        return min(self.threshold_margin, self.window_margin)

    def train_mode(self, training):
        self.settings = replace(self.settings, training=training, flags={})
        self._differentiate = None

    def clear(self):
        self.settings = replace(self.settings, cleared=True)
        self.state = {path: value for path, value in self.state.items() if path.endswith("/first")}
        for path, array in self.arrays.items():
            # The library's embeddings do not pass a clear on to their Norms.
            if path.endswith("/held") and self.layers[int(path.partition("/")[0])].name not in EMBEDDINGS:
                self.arrays[path] = np.zeros_like(array)

    def forward(self, x, second=None, noise=None):
        """One time step. Returns every top-level layer's output, [streams, n]."""
        step = Step(np, self.settings, self.arrays, self.state)
        with np.errstate(invalid="ignore"):  # non-finite inputs are among the things to check
            outputs = apply_net(step, self.layers, self._by_stream(x), self._given(second, noise), self.twice)
        self.arrays, self.state = step.next_arrays, self.state | step.next_state
        self.threshold_margin = min(self.threshold_margin, float(step.threshold_margin))
        self.window_margin = min(self.window_margin, float(step.window_margin))
        return outputs

    def gradients(self, x, output_gradient, second=None, noise=None):
        """`forward`, and the gradient of sum(output * output_gradient) for each trainable path and for "input"."""
        arrays, state = self.arrays, self.state
        outputs = self.forward(x, second, noise)  # also gives `state` whatever starts at this step
        variables = {path: array for path, array in arrays.items() if path.endswith(TRAINABLE)}
        fixed = {path: array for path, array in arrays.items() if path not in variables}
        variables["input"] = self._by_stream(x)
        if self._differentiate is None:
            self._differentiate = jax.jit(jax.grad(self._objective), compiler_options=QUICK_COMPILE)
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            given = self._given(second, noise)
            gradients = self._differentiate(variables, fixed, state, given, self._by_stream(output_gradient))
            return outputs, {path: np.asarray(gradient) for path, gradient in gradients.items()}

    def _objective(self, variables, fixed, state, given, output_gradient):
        step = Step(jnp, self.settings, variables | fixed, state)
        output = apply_net(step, self.layers, variables["input"], given, self.twice)[-1]
        return (output * output_gradient).sum() + step.extra_objective

    def _by_stream(self, values):
        return np.asarray(values, np.float64).reshape(self.streams, -1)

    def _given(self, second, noise):
        given = {index: self._by_stream(draws) for index, draws in (noise or {}).items()}
        for index, layer in enumerate(self.layers):
            if layer.name in EMBEDDINGS:
                given[index] = position_code(layer, self._by_stream(second))
        return given
