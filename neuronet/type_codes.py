"""The MQL5 library's layer type codes and their names."""

import re
from importlib.resources import files

from neuronet.errors import NeuroNetError, suggestion


def _read_table() -> dict[int, str]:
    names: dict[int, str] = {}
    code = 0
    for line in files("neuronet").joinpath("type_codes.txt").read_text(encoding="ascii").splitlines():
        for word in line.partition("#")[0].split():
            if word.startswith("0x"):
                code = int(word, 16)
            else:
                names[code] = _without_prefix(word)
                code += 1
    return names


def _without_prefix(name: str) -> str:
    # The lookahead leaves "Neuron" as the short name of plain defNeuron.
    return re.sub(r"^(def)?(neuron(?=.))?", "", name, flags=re.IGNORECASE)


_NAMES = _read_table()
_CODES = {name.lower(): code for code, name in _NAMES.items()}


def type_code(name: str) -> int:
    """The code of a type, named in any letter case, with or without `defNeuron` or `def`, or written as `0x80AB`."""
    if re.fullmatch(r"0x[0-9a-f]{1,8}", name, flags=re.IGNORECASE):
        return int(name, 16)
    short = _without_prefix(name)
    if short.lower() not in _CODES:
        raise NeuroNetError(f"Unknown layer type {name!r}. {suggestion(short, _NAMES.values())}")
    return _CODES[short.lower()]


def type_name(code: int) -> str:
    """The short name of a type, such as "SpikeConvGRU". A code that the library lacks is written in hexadecimal."""
    return _NAMES.get(code, f"0x{code:04X}")


def is_library_type(code: int) -> bool:
    return code in _NAMES
