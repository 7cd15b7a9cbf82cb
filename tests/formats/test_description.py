import dataclasses
import json
import pickle

import numpy as np
import pytest

from neuronet.description import Activation, LayerDescription, Optimization
from neuronet.errors import NeuroNetError
from neuronet.type_codes import is_library_type, type_code, type_name


@pytest.mark.parametrize(
    "spelling", [0x80A2, "SpikeConvGRU", "defNeuronSpikeConvGRU", "DEFNEURONspikeconvgru", "0x80a2"]
)
def test_a_type_has_many_spellings(spelling):
    layer = LayerDescription(spelling)
    assert (layer.type, layer.name) == (0x80A2, "SpikeConvGRU")


@pytest.mark.parametrize(
    ("name", "code", "short"),
    [
        ("defNeuron", 0x7784, "Neuron"),
        ("defNeuronBaseOCL", 0x7883, "BaseOCL"),
        ("defNeuronCrossDMHAttention", 0x8000, "CrossDMHAttention"),
        ("defMamba4CastEmbeding", 0x8046, "Mamba4CastEmbeding"),
        ("defParams", 0x8059, "Params"),
        ("defNeuronD2Skill", 0x811E, "D2Skill"),
    ],
)
def test_type_codes(name, code, short):
    assert (type_code(name), type_name(code)) == (code, short)


def test_every_library_name_leads_back_to_its_code():
    codes = [code for code in range(0x7000, 0x9000) if is_library_type(code)]
    assert len(codes) == 360
    assert [type_code(type_name(code)) for code in codes] == codes


def test_values_are_normalised():
    layer = LayerDescription(
        "RAFT",
        count=np.int64(3),
        batch=1e4,
        activation="SoftPlus",
        optimization=0,
        windows=[4, 5.0],
        units=np.arange(2),
    )
    assert layer.activation is Activation.SOFTPLUS
    assert layer.optimization is Optimization.SGD
    numbers = (layer.count, layer.batch, *layer.windows, *layer.units)
    assert numbers == (3, 10000, 4, 5, 0, 1)
    assert {type(number) for number in numbers} == {int}


@pytest.mark.parametrize(("given", "code"), [(None, -1), ("None", -1), ("LReLU", 2), ("MinusSoftPlus", 5), (6, 6)])
def test_activations(given, code):
    assert LayerDescription("BaseOCL", activation=given).activation is Activation(code)


@pytest.mark.parametrize("type_", ["RAFT", 0x9001])
def test_a_description_survives_json_and_copying(type_):
    layer = LayerDescription(type_, count=2, activation=None, windows=[1, 2], radius=[0.5])
    assert LayerDescription.of(json.loads(json.dumps(layer.to_dict()))) == layer
    assert {layer, pickle.loads(pickle.dumps(layer)), dataclasses.replace(layer), LayerDescription.of(layer)} == {layer}
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.count = 3


def test_type_wins_over_type_name():
    assert LayerDescription.of({"type": "RAFT", "type_name": "anything"}).name == "RAFT"
    assert LayerDescription.of({"type_name": "defNeuronRAFT"}).name == "RAFT"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "defNeuronSpikeConvGRY"}, "Did you mean 'SpikeConvGRU'"),
        ({"type": 0}, "positive code"),
        ({"type": None}, "positive code"),
        ({"windowout": 3}, "Did you mean 'window_out'"),
        ({"self": 3}, "no field 'self'"),
        ({"activation": "sofplus"}, "Did you mean 'SoftPlus'"),
        ({"activation": 7}, "Choose from: None, TANH"),
        ({"optimization": "adm"}, "Did you mean 'ADAM'"),
        ({"count": 1.5}, "count must be a whole number"),
        ({"count": -1}, "count must be a whole number"),
        ({"count": "3"}, "count must be a whole number"),
        ({"count": True}, "count must be a whole number"),
        ({"count": 10**400}, "count must be a whole number"),
        ({"probability": float("nan")}, "probability must be a finite number"),
        ({"windows": 3}, "windows must be a list"),
        ({"windows": "12"}, "windows must be a list"),
        ({"units": [1, None]}, r"units\[1\] must be a whole number"),
    ],
)
def test_bad_fields_are_named(fields, message):
    fields = {"type": "BaseOCL"} | fields
    with pytest.raises(NeuroNetError, match=message):
        LayerDescription(**fields)
    with pytest.raises(NeuroNetError, match=message):
        LayerDescription.of(fields)


@pytest.mark.parametrize(("source", "message"), [({"count": 1}, "has no type"), ("BaseOCL", "or a dict")])
def test_other_sources_are_refused(source, message):
    with pytest.raises(NeuroNetError, match=message):
        LayerDescription.of(source)
