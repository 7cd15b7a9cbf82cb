"""Reverse-mode differentiation of NumPy formulas, with nothing to compile.

JAX needs tens of seconds to compile the gradient of a deep net, however tiny its sizes. The oracle's tests check
these rules against JAX and against differences.
"""

from itertools import count

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# For each operand, its gradient from the result's gradient g, the result y and the operands' values.
RULES = {
    np.add: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    np.subtract: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    np.multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    np.divide: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    np.matmul: (lambda g, y, a, b: g @ b.swapaxes(-1, -2), lambda g, y, a, b: a.swapaxes(-1, -2) @ g),
    np.power: (lambda g, y, a, b: g * b * a ** (b - 1),),
    np.logaddexp: (lambda g, y, a, b: g * np.exp(a - y),),
    np.minimum: (lambda g, y, a, b: g * (y == a),),
    np.clip: (lambda g, y, a, low, high: g * (y == a),),
    np.where: (None, lambda g, y, c, a, b: np.where(c, g, 0.0), lambda g, y, c, a, b: np.where(c, 0.0, g)),
    np.negative: (lambda g, y, a: -g,),
    np.absolute: (lambda g, y, a: g * np.sign(a),),
    np.sqrt: (lambda g, y, a: g / (2 * y),),
    np.exp: (lambda g, y, a: g * y,),
    np.expm1: (lambda g, y, a: g * (y + 1),),
    np.tanh: (lambda g, y, a: g * (1 - y**2),),
}
PIECEWISE_CONSTANT = {np.sign, np.isfinite, np.equal, np.less, np.less_equal, np.greater, np.greater_equal}


class Traced(NDArrayOperatorsMixin):
    """An array, with the arrays it came from and a function for each that carries a gradient back to it."""

    _serials = count()

    def __init__(self, value, sources=()):
        self.value, self.sources, self.serial = np.asarray(value), sources, next(self._serials)
        self.shape, self.ndim = self.value.shape, self.value.ndim

    def __len__(self):
        return len(self.value)

    def __array_ufunc__(self, function, method, *operands):
        assert method == "__call__"
        return _calculate(function, operands)

    def __array_function__(self, function, types, arguments, options):
        assert not options
        first, *rest = arguments
        if function in (np.concatenate, np.stack):
            return _move(lambda *parts: function(parts, *rest), *first)
        if function is np.tile:
            return _move(lambda x: function(x, *rest), first)
        if function is np.split:
            return [first.reshape(-1)[piece] for piece in function(_number(first.value), *rest)]
        return _calculate(function, arguments)

    def __getitem__(self, index):
        return _move(lambda x: x[index], self)

    def reshape(self, *shape):
        return Traced(self.value.reshape(*shape), [(self, lambda g: g.reshape(self.shape))])

    def swapaxes(self, first, second):
        return Traced(self.value.swapaxes(first, second), [(self, lambda g: g.swapaxes(first, second))])

    @property
    def T(self):
        return self.swapaxes(0, 1)

    def sum(self, axis=None, keepdims=False):
        kept = self.value.sum(axis, keepdims=True)
        spread = [(self, lambda g: np.broadcast_to(g.reshape(kept.shape), self.shape))]
        return Traced(kept if keepdims else kept.squeeze(axis), spread)

    def mean(self, axis, keepdims=False):
        return self.sum(axis, keepdims) / self.shape[axis]


def constant(x):
    return x.value if isinstance(x, Traced) else x


def gradient(function, variables):
    """The gradient of a scalar function of a dict of arrays."""
    leaves = {name: Traced(value) for name, value in variables.items()}
    result = function(leaves)
    gradients = {}
    if isinstance(result, Traced):
        gradients[result.serial] = np.ones(())
        for node in _latest_first(result):
            for source, carry_back in node.sources:
                share = _unbroadcast(carry_back(gradients[node.serial]), source.shape)
                gradients[source.serial] = gradients.get(source.serial, 0.0) + share
    return {name: gradients.get(leaf.serial, np.zeros(leaf.shape)) for name, leaf in leaves.items()}


def _latest_first(result):
    """All that the result depends on, each array before those it came from."""
    found, waiting = {}, [result]
    while waiting:
        node = waiting.pop()
        if node.serial not in found:
            found[node.serial] = node
            waiting += [source for source, _ in node.sources]
    return [found[serial] for serial in sorted(found, reverse=True)]


def _unbroadcast(g, shape):
    if g.shape == shape:
        return g
    g = g.sum(tuple(range(g.ndim - len(shape))))
    return g.sum(tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


def _calculate(function, operands):
    values = [constant(operand) for operand in operands]
    y = function(*values)
    if function in PIECEWISE_CONSTANT:
        return y
    traced = [(x, RULES[function][i]) for i, x in enumerate(operands) if isinstance(x, Traced)]
    return Traced(y, [(x, lambda g, rule=rule: rule(g, y, *values)) for x, rule in traced])


def _number(x):
    return np.arange(x.size).reshape(x.shape)


def _move(function, *parts):
    """For a function that only copies elements. Applied to their numbers, it shows where each one went."""
    values = [np.asarray(constant(part)) for part in parts]

    def carry_back(g, i):
        origins = function(*(_number(x) + 1 if k == i else np.zeros(x.shape, int) for k, x in enumerate(values)))
        return np.bincount(origins.ravel(), g.ravel(), values[i].size + 1)[1:].reshape(values[i].shape)

    traced = [(i, part) for i, part in enumerate(parts) if isinstance(part, Traced)]
    return Traced(function(*values), [(part, lambda g, i=i: carry_back(g, i)) for i, part in traced])
