"""Between a model on the device and a Snapshot on the host."""

from dataclasses import asdict
from typing import Any

from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.formats import Snapshot
from neuronet.inputs import whole_number
from neuronet.layers import Layer
from neuronet.layers.neurons import Norm
from neuronet.layers.quirks import Quirks, quirk_names
from neuronet.model import Model, shaped
from neuronet.settings import Training, checked_amount


def snapshot(model: Model) -> Snapshot:
    settings = {"training": asdict(model.training), "norm_epsilon": model.epsilon, "seed": model.seed}
    return Snapshot(
        descriptions=list(model.descriptions),
        quirks=model.quirks.names,
        arrays=model.arrays(),
        moments={
            path: tuple(model.arena.read(moment).reshape(parameter.shape) for moment in parameter.moments)
            for path, parameter in model.parameters.items()
        },
        states={
            streams: {path: state.fetch(model.state(streams)) for path, state in model.states.items()}
            for streams in sorted(model.used_states)
        },
        flags=model.flags(),
        settings=settings | {"ported": model.quirks.ported, "cleared": model.was_cleared},
        counters={"updates": model.updates, "draws": model.draws},
    )


def model_for(context: Context, saved: Snapshot, training: Training | None) -> Model:
    """A model of the saved layers and settings, with nothing in it yet."""
    settings: dict[str, Any] = saved.settings
    try:
        training = training or Training(**settings.get("training", {}))
    except TypeError as error:
        raise NeuroNetError(f"Its training settings are damaged: {error}.") from None
    quirks = Quirks(quirk_names(saved.quirks), bool(settings.get("ported")))
    epsilon = checked_amount("Its norm_epsilon", settings.get("norm_epsilon", 0.0))
    return Model(
        context, saved.descriptions, quirks, epsilon, whole_number("Its seed", settings.get("seed", 0), 0), training
    )


def restore(model: Model, saved: Snapshot) -> None:
    """Everything but the settings. Changes nothing unless all of it fits."""
    if list(saved.descriptions) != model.descriptions:
        raise NeuroNetError("The snapshot is of a net with other layers.")
    # The library saves what a Params caches, but a net that has fixed that quirk has no place for it.
    arrays = {path: shaped(path, _entry(saved.arrays, path), variable.shape) for path, variable in model.shared.items()}
    moments = [
        (moment, shaped(path, values, parameter.shape))
        for path, parameter in model.parameters.items()
        for moment, values in zip(parameter.moments, saved.moments.get(path, ()), strict=False)
    ]
    states = {
        streams: {
            path: shaped(path, _entry(found, path), (streams, *state.shape)) for path, state in model.states.items()
        }
        for streams, found in saved.states.items()
    }
    updates, draws = (
        whole_number(f"Its count of {name}", saved.counters.get(name, 0), 0) for name in ("updates", "draws")
    )

    model.arena.zero()
    model.set_arrays(arrays)
    for moment, values in moments:
        model.arena.write(moment, values)
    model.updates, model.draws, model.was_cleared = updates, draws, bool(saved.settings.get("cleared"))
    model.used_states = set(states)
    for streams, found in states.items():
        for path, values in found.items():
            model.states[path].put(model.state(streams), values)
    for streams in set(model.state_arenas) - set(states):
        model.renew(streams)
    _restore_flags(model, saved.flags)


def _entry(arrays: dict[str, Any], path: str) -> Any:
    if path not in arrays:
        raise NeuroNetError(f"It lacks the array {path!r}.")
    return arrays[path]


def _restore_flags(model: Model, flags: dict[str, bool]) -> None:
    for path, part in model.parts.items():
        part.training = flags.get(path, model.parts.get(path.rpartition("/")[0], part).training)
        if isinstance(part, Norm) and part.held:
            part.waiting = flags.get(f"{path}/waiting", False)
    Layer.mode_changes += 1
