"""Short hashes, by which a run knows whether it is given the same bars, layers and files again."""

import hashlib

import numpy as np
import pandas as pd

from neuronet.market.clock import epoch_seconds


def fingerprint(*parts: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def bars_fingerprint(bars: pd.DataFrame) -> str:
    return fingerprint(epoch_seconds(bars).tobytes(), np.ascontiguousarray(bars.to_numpy(np.float64)).data)
