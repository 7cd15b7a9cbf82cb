"""Saved nets: a run's, or those that MetaTrader's experts wrote."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath, as_path, reading
from neuronet.library import quirk_names
from neuronet.market.features import FEATURES
from neuronet.market.periods import Period, as_period
from neuronet.net import Net
from neuronet.presets import ACCOUNT, ACTIONS
from neuronet.trading.runs.fingerprints import fingerprint
from neuronet.trading.runs.record import RECORD, STUDY, Record, read_record

OWN_NAMES = {"encoder": "encoder.h5", "head": "stfs.h5", "actor": "actor.h5", "critic": "critic.h5"}
# The original's STFS is passed over: it reads outside its input, so it has learned nothing.
_MQL5_ENDINGS = {"encoder": "Enc", "actor": "Act", "critic": "Crt"}
_SIZES = {"actor": (ACCOUNT, ACTIONS), "critic": (ACTIONS, 1)}


@dataclass(frozen=True)
class Models:
    """Where saved nets are: a folder, or any one of the files. `revision` and `fixes` are as in `Net.load`."""

    path: FilePath
    revision: int | None = None
    fixes: Iterable[str] = ()


@dataclass(frozen=True)
class Saved:
    folder: Path
    files: dict[str, str]  # by net
    revision: int | None
    fixes: list[str]
    record: Record | None  # if they are a run's

    @classmethod
    def find(cls, models: Models | FilePath) -> "Saved":
        models = models if isinstance(models, Models) else Models(models)
        path, fixes = as_path(models.path, "The saved models"), sorted(quirk_names(models.fixes))
        if not path.exists():
            raise NeuroNetError(f"There is no {path}. Give a run's folder, or a folder or file of saved models.")
        folder, chosen = (path, None) if path.is_dir() else (path.parent, path.name)
        record = read_record(folder) if (folder / RECORD).exists() else None
        if not record or (chosen and chosen not in record.models.values()):
            return cls(folder, _loose_files(folder, chosen), models.revision, fixes, None)
        record.require_finished(STUDY, folder)
        return cls(folder, record.models, models.revision or record.revision, fixes or record.fixes, record)

    @property
    def features(self) -> tuple[str, ...]:
        return self.record.features if self.record else FEATURES

    def period(self, name: str) -> Period | None:
        """The run's "train" or "test" period."""
        return as_period(self.record.settings.get(name)) if self.record else None

    def load(self, context: Context, name: str) -> Net:
        if name not in self.files:
            raise NeuroNetError(
                f"{self.folder} holds no {name}. Train one with `neuronet study --from`, without --forecast-only."
            )
        path = self.folder / self.files[name]
        net = Net.load(context, path, revision=self.revision, fixes=self.fixes)
        check_agent(name, net, str(path))
        return net

    def save(self, nets: Mapping[str, Net]) -> None:
        """A .nnw file is for the library that has the fixes which the nets were loaded with."""
        for name, net in nets.items():
            path = self.folder / self.files[name]
            net.save(path, fixes=self.fixes if path.suffix.lower() == ".nnw" else ())

    def fingerprint(self) -> str:
        parts = [repr((self.revision, self.fixes)).encode()]
        for name in sorted(self.files):
            with reading(self.folder / self.files[name]) as file:
                parts.append(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
        return fingerprint(*parts)


def file_names(nets: Iterable[str], mql5_name: str | None) -> dict[str, str]:
    """With the original's FileName, those that its experts look for."""
    ported = {name: f"{mql5_name}{ending}.nnw" for name, ending in _MQL5_ENDINGS.items()} if mql5_name else {}
    return {name: ported.get(name, OWN_NAMES[name]) for name in nets}


def mql5_name(files: Mapping[str, str]) -> str | None:
    stem = Path(files["encoder"]).stem
    return stem[:-3] if stem.lower().endswith("enc") else None


def check_agent(name: str, net: Net, label: str) -> None:
    if name in _SIZES and ((net.sizes[0], net.sizes[-1]) != _SIZES[name] or not net.second_size):
        raise NeuroNetError(
            f"{label} takes {net.sizes[0]} values and {net.second_size} of the encoder's, and gives {net.sizes[-1]}. "
            f"The {name} must take {_SIZES[name][0]}, with the encoder's output as its second input, and give "
            f"{_SIZES[name][1]}. Without it, `study` makes the standard one; `backtest` tests nets of any form."
        )


def check_readers(nets: Mapping[str, Net]) -> None:
    """That the others fit the encoder."""
    given = nets["encoder"].sizes[-1]
    for name, net in nets.items():
        if name != "encoder" and (taken := net.sizes[0] if name == "head" else net.second_size) != given:
            raise NeuroNetError(
                f"The encoder gives {given} values, and the {name} takes {taken}. Use nets that were made together."
            )


def _loose_files(folder: Path, chosen: str | None) -> dict[str, str]:
    present = {path.name.lower(): path.name for path in folder.glob("*")}
    sets = [OWN_NAMES]
    for name in present:
        if name.endswith(("enc.nnw", "enc.h5")):
            start, _, suffix = name.rpartition("enc")
            sets.append({net: f"{start}{ending.lower()}{suffix}" for net, ending in _MQL5_ENDINGS.items()})
    found = [{net: present[name] for net, name in names.items() if name in present} for names in sets]
    found = [
        files
        for files in found
        if "encoder" in files and (not chosen or chosen.lower() in map(str.lower, files.values()))
    ]
    if not found:
        raise NeuroNetError(
            f"Found no encoder {f'that goes with {chosen} ' if chosen else ''}in {folder}. It must be named "
            "encoder.h5, or end in Enc.nnw with the actor's name ending in Act.nnw."
        )
    if len(found) > 1:
        names = ", ".join(sorted(files["encoder"] for files in found))
        raise NeuroNetError(f"{folder} holds several encoders: {names}. Give the path of one.")
    return found[0]
