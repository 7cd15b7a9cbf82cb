"""Facts about the MQL5 library that both its layers and its files follow: revisions, quirks' names and fixed sizes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from neuronet.arguments import as_names
from neuronet.description import LayerDescription
from neuronet.errors import NeuroNetError, suggestion

OLD, NEW = 2024, 2026

QUIRKS = (
    *("element_mult", "concat", "normalize", "lstm", "norm_start", "live_norms", "cached_params", "ones_state"),
    *("eval_noise", "sanitize", "ssam_load", "stfs_offset", "encoder_skip", "decoder_width", "stack_layout"),
    *("gru2d_size", "st_gates", "mh_conv", "live_inputs", "raw_time"),
)
QUIRKS_2024 = ("conv_carry", "softmax_scale", "norm_always", "lstm_mirror", "dropout_tail", "eval_noise", "sanitize")

NECK_GROUP_SIZE, NECK_GROUPS = 32, 8  # of EV-MGRFlowNet, whatever its description says
STFS_VIEWS = 5


@dataclass(frozen=True)
class Origin:
    """What is known of the .nnw file that a model came from."""

    revision: int | None  # whose arithmetic applies; None where the file cannot tell and it matters
    layout: int
    # What the file holds beyond the model, with which an unchanged one is written back byte for byte.
    remainder: bytes = field(default=b"", repr=False)


def quirk_names(names: Iterable[str]) -> frozenset[str]:
    given, known = as_names("fixes", names), QUIRKS + QUIRKS_2024
    for name in given:
        if name not in known:
            raise NeuroNetError(f"Unknown quirk {name!r}. {suggestion(name, known)}")
    return frozenset(given)


def require_dialect(dialect: object) -> None:
    if dialect not in (None, "mql5"):
        raise NeuroNetError(f"Unknown dialect {dialect!r}. Use 'mql5', or leave it out for the corrected layers.")


def require_revision(revision: int | None) -> None:
    if revision not in (OLD, NEW, None):
        raise NeuroNetError(f"The library's revision must be {OLD} or {NEW}, not {revision!r}.")


def quirks_of(revision: int) -> frozenset[str]:
    require_revision(revision)
    return frozenset(QUIRKS if revision == NEW else QUIRKS_2024)


def ssam_room(in_block: bool) -> int:
    """The attention values that an SSAM has room for after loading."""
    return 9 if in_block else 27


def time_frequencies(columns: int, periods: int) -> int:
    """Mamba4Cast gives the time half of its columns, rounded up to a sine and a cosine for every period."""
    frequencies = -(-(columns // 2) // (2 * periods))
    if not 0 < 2 * frequencies * periods < columns:
        raise NeuroNetError(f"window_out={columns} must exceed twice the number of periods, {periods}")
    return frequencies


def attention_sizes(d: LayerDescription) -> tuple[int, int]:
    """An SSAM's heads and key size. The library raises both to 1."""
    return max(d.step, 1), max(d.window_out, 1)
