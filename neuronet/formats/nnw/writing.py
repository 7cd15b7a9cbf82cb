"""A snapshot to records: the blueprint's elements, filled from their stores."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from neuronet.description import Activation, Optimization
from neuronet.formats.nnw.grammar import moment_count, own_optimization
from neuronet.formats.nnw.records import Buffer, NetRecord, Record
from neuronet.formats.nnw.schema import Blueprint, Element, Loose
from neuronet.formats.nnw.stores import Store, Weights
from neuronet.formats.snapshot import Floats, Snapshot

_INT_MAX = 2**31 - 1


def to_records(snapshot: Snapshot, blueprint: Blueprint, layout: int) -> NetRecord:
    """Whatever a snapshot does not hold is as in a net that the library has just created."""
    layers = []
    for element in blueprint.elements:
        training = snapshot.flags.get(element.path, True)
        layers.append(_Writer(snapshot, training).record(element, training))
    with np.errstate(over="ignore"):
        error = float(np.float32(snapshot.counters.get("average_error", 0.0)))
    return NetRecord(error, 0.0, 0.0, 0, layers, layout)


@dataclass
class _Writer:
    snapshot: Snapshot
    layer_trains: bool  # the top-level one

    def record(self, element: Element, owner_trains: bool) -> Record:
        training = self.snapshot.flags.get(element.path, owner_trains) if element.layers else owner_trains
        # TrainMode(true) would not reach such a part in MetaTrader, so it must not be left switched off.
        stays_on = not element.reached and not self.layer_trains
        ones = Buffer.filled(element.size, 1.0)
        record = Record(
            offset=0,
            code=element.code,
            activation=Activation.NONE if element.activation is None else element.activation,
            optimization=element.optimization,
            batch=min(element.batch, _INT_MAX),
            t=int(min(max(1, self.snapshot.counters.get("updates", 0) + 1), _INT_MAX)),
            training=training or stays_on,
            output=self._buffer(element.output) if element.output else ones,
            previous_output=ones,
            gradient=Buffer.filled(element.size, 0.0),
        )
        if weights := element.outgoing:
            record.outgoing = self._buffer(weights)
            record.outgoing_moments = self._moments(weights, element.optimization)
            if element.optimization == Optimization.ADAM_MINI:  # whose second moment has a value for each row
                record.outgoing_moments = record.outgoing_moments[0], Buffer.filled(weights.shape[0], 0.0)
        for name, value in element.fields.items():
            record.fields[name] = self._field(value, training)
            if isinstance(value, Weights):
                record.fields["moments"] = self._moments(value, own_optimization(element.code, element.optimization))
        return record

    def _field(self, value: object, training: bool) -> object:
        match value:
            case Element():
                return self.record(value, training)
            case list():
                return [self.record(element, training) for element in value]
            case Store():
                return self._buffer(value)
            case Loose():
                return value.value
        return value

    def _buffer(self, store: Store) -> Buffer:
        return Buffer(store.size, partial(store.write, self.snapshot))

    def _moments(self, store: Weights, optimization: int) -> tuple[Buffer, ...]:
        """Zeros where the library would go on with another optimiser than the one that made them."""
        count = moment_count(optimization)

        def moment(index: int) -> Floats:
            found = {path: self.snapshot.moments.get(path, ()) for path in store.places()}
            if optimization > Optimization.ADAM or any(len(moments) != count for moments in found.values()):
                return np.zeros(store.size, np.float32)
            return store.pack({path: moments[index] for path, moments in found.items()})

        return tuple(Buffer(store.size, partial(moment, index)) for index in range(count))
