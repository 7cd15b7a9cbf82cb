"""Spiking GRUs."""

from neuronet import ops
from neuronet.description import Activation, LayerDescription
from neuronet.device.tensor import Tensor
from neuronet.layers.base import Layer, Setup
from neuronet.layers.basic import Linear, take
from neuronet.layers.catalog import Source, builder, require
from neuronet.layers.neurons import Norm, Spike, fire


class SpikeConvGRU(Layer):
    """A GRU over each row's channels, normalised and fired. [units, inputs] -> [units, hidden]."""

    def __init__(self, setup: Setup, units: int, inputs: int, hidden: int) -> None:
        self.units, self.inputs, self.quirks = units, inputs, setup.quirks
        self.gates = Linear(setup, inputs + hidden, 2 * hidden, Activation.SIGMOID)  # of [x | h]
        self.candidate = Linear(setup, inputs + hidden, hidden, Activation.TANH)  # of [x | r * h]
        self.norm = setup.inner(Norm(setup, units * hidden))
        self.spike = Spike(setup, units * hidden)
        self.h = ops.State((units, hidden), setup.quirks.hidden_start)

    def feedForward(self, x: Tensor) -> Tensor:
        hoisted = self._hoist(take(x, self.units, self.inputs))
        return fire(self.norm, self.spike, [ops.scan(self._step, *hoisted)])

    def _hoist(self, x: Tensor) -> list[Tensor]:
        """What needs no state, so that a block of bars shares one product."""
        return [self.gates.begin(x, 0), self.candidate.begin(x, 0)]

    def _step(self, x_gates: Tensor, x_candidate: Tensor, *across: Tensor) -> Tensor:
        p = self._previous(*across)
        z, r = self.gates.complete(x_gates, p, self.inputs).split(2)
        c = self.candidate.complete(x_candidate, self.quirks.multiply(r, p), self.inputs)
        self.h.write(h := ops.blend(z, c, p))
        return h

    def _previous(self, *across: Tensor) -> Tensor:
        return self.h.read()


class SpikeConvGRU2D(SpikeConvGRU):
    """Its state first takes a GRU step along the units, with a projection q of x as the input."""

    def __init__(self, setup: Setup, units: int, inputs: int, hidden: int) -> None:
        super().__init__(setup, units, inputs, hidden)
        self.projection = Linear(setup, inputs, hidden)
        self.across_gates = Linear(setup, 2 * units, 2 * units, Activation.SIGMOID)  # of [h.T | q]
        self.across_candidate = Linear(setup, 2 * units, units, Activation.TANH)  # of [r * h.T | q]

    def _hoist(self, x: Tensor) -> list[Tensor]:
        q = self._seen(self.projection.feedForward(x).T)
        return [*super()._hoist(x), self.across_gates.begin(q, self.units), self.across_candidate.begin(q, self.units)]

    def _previous(self, *across: Tensor) -> Tensor:
        (q_gates, q_candidate), p = across, self.h.read().T
        z, r = self.across_gates.complete(q_gates, self._seen(p), 0).split(2)
        c = self.across_candidate.complete(q_candidate, self._seen(self.quirks.multiply(r, p)), 0)
        return ops.blend(z, c, p).T

    def _seen(self, x: Tensor) -> Tensor:
        return self.quirks.across_input(x, self.inputs)


@builder("SpikeConvGRU", "SpikeConvGRU2D")
def _gru(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, window_out=d.window_out)
    source.expect(count=d.count, window=d.window)
    return (SpikeConvGRU if d.name == "SpikeConvGRU" else SpikeConvGRU2D)(setup, d.count, d.window, d.window_out)
