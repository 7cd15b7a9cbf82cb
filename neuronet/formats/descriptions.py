"""Files that describe nets: MQL5 source, or JSON."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from reprlib import repr as short
from typing import Any

from neuronet.arguments import as_names, require_type
from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path
from neuronet.formats.source import MODEL_SUFFIXES
from neuronet.formats.text import read_text

Constants = dict[str, int | float | str]


class Descriptions(dict[str, list[LayerDescription]]):
    """A file's nets by name, in its order. `constants` has the values of its macros."""

    def __init__(self, nets: dict[str, list[LayerDescription]], constants: Constants) -> None:
        super().__init__(nets)
        self.constants = constants

    def __missing__(self, name: str) -> list[LayerDescription]:
        alike = [layers for key, layers in self.items() if key.lower() == str(name).lower()]
        if len(alike) != 1:
            raise NeuroNetError(f"The file describes no net named {short(name)}. It has: {', '.join(self)}.")
        return alike[0]


def read_descriptions(path: FilePath, *, defines: Iterable[str] = ()) -> Descriptions:
    """The nets of an expert's Trajectory.mqh or .mq5 file, or of JSON as `neuronet describe` prints it.

    `defines` are flags for `#ifdef`, as if the source began with a `#define` of each.
    """
    fields = read_fields(path, defines=defines)
    constants = fields.pop("constants")
    return Descriptions({name: _net(path, name, layers) for name, layers in fields.items()}, constants)


def read_fields(path: FilePath, *, defines: Iterable[str] = ()) -> dict[str, Any]:
    """`constants`, then each net as a list of dicts of the fields that the file sets. Types are not checked."""
    file = as_path(path, "The file of descriptions")
    flags = as_names("defines", defines)
    for flag in flags:
        if not flag.isidentifier():
            raise NeuroNetError(f"A flag to define must be a name such as Study, not {short(flag)}.")
    if file.suffix.lower() in MODEL_SUFFIXES:
        raise NeuroNetError(
            f"{file} is a saved model, not a file of descriptions. "
            "`--from` trains or tests it, `neuronet inspect` lists its layers, and Net.load reads it."
        )
    text = read_text(file)
    if file.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[")):
        return _from_json(file, text)
    from neuronet.formats.mqh import evaluate  # its parsers would slow down `import neuronet`

    return evaluate(file, text, flags)


def _net(path: FilePath, name: str, layers: list[dict[str, Any]]) -> list[LayerDescription]:
    net = []
    for index, fields in enumerate(layers):
        try:
            net.append(LayerDescription.of(fields))
        except NeuroNetError as error:
            raise NeuroNetError(f"{path}, layer {index} of {name}: {error}") from None
    return net


def _from_json(path: Path, text: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise NeuroNetError(f"{path} gives {short(key)} twice in one object. Remove one.")
        return dict(pairs)

    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20].split()
        raise NeuroNetError(f"{path}, line {error.lineno}: Not JSON: {error.msg} near `{' '.join(near)}`.") from None
    except (RecursionError, ValueError):
        raise NeuroNetError(f"{path} holds no descriptions: it is nested too deeply, or a number is endless.") from None
    nets = dict(content) if isinstance(content, dict) else {"net": content}
    constants = nets.pop("constants", {})
    require_type(f"{path}: constants", constants, dict, "an object of names and values")
    for name, value in constants.items():
        if not (isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))):
            raise NeuroNetError(f"{path}: the constant {short(name)} must be a number or a string, not {short(value)}.")
    for name, layers in (nets or {"encoder": None}).items():
        if not isinstance(layers, list) or not all(isinstance(layer, dict) for layer in layers):
            raise NeuroNetError(f'{path}: {short(name)} must be a list of layers, such as [{{"type": "BaseOCL"}}].')
    return {"constants": constants, **nets}
