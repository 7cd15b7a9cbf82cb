"""A plain float64 model of a net, against which the engine's outputs and gradients are checked.

Values come from NumPy, and gradients from automatic differentiation of the same formulas.
"""

from dataclasses import replace

import numpy as np

from neuronet.description import LayerDescription
from tests.reference.oracle import autodiff
from tests.reference.oracle.layers import EMBEDDINGS, READ_SECOND, apply_net, position_code
from tests.reference.oracle.step import Settings, Step

TRAINABLE = ("weight", "bias", "gamma", "beta")


class Oracle:
    """`arrays` holds parameters and statistics by path, and `state` the membranes, hidden states and stacks.

    `flags` maps a layer's path to its training flag, and overrides `training`. With `twice`, each layer L
    gives L(x) + 2 L(x / 2), as two time steps with the same second input. `neck_batches` maps the path of an
    STEFlowNet to the Norm window of its neck. A `state` of one stream is given to every stream.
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
        state=None,
        neck_batches=None,
    ):
        self.layers, self.streams, self.twice = [LayerDescription.of(layer) for layer in descriptions], streams, twice
        self.arrays = {path: np.array(array, np.float64) for path, array in arrays.items()}
        self.state = {
            path: np.broadcast_to(np.array(value, np.float64), (streams, *np.shape(value)[1:]))
            for path, value in (state or {}).items()
        }
        self.settings = Settings(
            frozenset(quirks),
            dict(flags or {}),
            training,
            epsilon,
            surrogate_width,
            stfs_views,
            loaded,
            dict(neck_batches or {}),
        )
        self.threshold_margin = self.window_margin = np.inf

    @property
    def margin(self):
        """How near any membrane has come to its threshold or to the surrogate's edge, where rounding decides."""
        return min(self.threshold_margin, self.window_margin)

    def train_mode(self, training):
        self.settings = replace(self.settings, training=training, flags={})

    def clear(self):
        self.settings = replace(self.settings, cleared=True)
        self.state = {path: value for path, value in self.state.items() if path.endswith("/first")}
        for path, array in self.arrays.items():
            # The library's embeddings do not pass a clear on to their Norms.
            if path.endswith("/held") and self.layers[int(path.partition("/")[0])].name not in EMBEDDINGS:
                self.arrays[path] = np.zeros_like(array)

    def forward(self, x, second=None, noise=None):
        """One time step. Returns every top-level layer's output, [streams, n]."""
        step = Step(np, autodiff.constant, self.settings, self.arrays, self.state)
        with np.errstate(invalid="ignore"):  # non-finite inputs are among the things to check
            outputs = apply_net(
                step, self.layers, self._by_stream(x), self._by_stream(second), self._given(second, noise), self.twice
            )
        self.arrays, self.state = step.next_arrays, self.state | step.next_state
        self.threshold_margin = min(self.threshold_margin, float(step.threshold_margin))
        self.window_margin = min(self.window_margin, float(step.window_margin))
        return outputs

    def gradients(self, x, output_gradient, second=None, noise=None):
        """`forward`, and the gradient of sum(output * output_gradient) for each trainable path and for "input".

        Also for "second", if a layer reads that input as anything but times.
        """
        arrays, state = self.arrays, self.state
        outputs = self.forward(x, second, noise)  # also gives `state` whatever starts at this step
        variables = {path: array for path, array in arrays.items() if path.endswith(TRAINABLE)}
        variables["input"] = self._by_stream(x)
        if any(layer.name in READ_SECOND for layer in self.layers):
            variables["second"] = self._by_stream(second)
        given, output_gradient = self._given(second, noise), self._by_stream(output_gradient)

        def objective(variables, xp, constant):
            step = Step(xp, constant, self.settings, arrays | variables, state)
            output = apply_net(step, self.layers, variables["input"], variables.get("second"), given, self.twice)[-1]
            return (output * output_gradient).sum() + step.extra_objective

        return outputs, self._differentiate(objective, variables)

    def _differentiate(self, objective, variables):
        return autodiff.gradient(lambda traced: objective(traced, np, autodiff.constant), variables)

    def _by_stream(self, values):
        return None if values is None else np.asarray(values, np.float64).reshape(self.streams, -1)

    def _given(self, second, noise):
        given = {index: self._by_stream(draws) for index, draws in (noise or {}).items()}
        for index, layer in enumerate(self.layers):
            if layer.name in EMBEDDINGS:
                given[index] = position_code(layer, self._by_stream(second))
        return given
