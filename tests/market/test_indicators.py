import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neuronet.market.features import FEATURES, WARM_UP, features
from neuronet.market.indicators import macd, rsi
from neuronet.market.synthetic import synthetic_bars
from tests.shared_data import data_file


def test_rsi_matches_metatrader_5():
    recorded = pd.read_csv(data_file("indicators/EURUSD_M1_rsi14_mt5.csv"))
    # The file has two decimals.
    assert_allclose(rsi(recorded["close"].to_numpy())[WARM_UP:], recorded["RSI_14"][WARM_UP:], rtol=0, atol=0.005001)


def test_macd_matches_metatrader_4():
    close, recorded = (
        pd.read_csv(data_file(f"indicators/fx28_M15_{name}_mt4.csv"), header=None, index_col=0)[1].sort_index()
        for name in ("close", "macd")
    )
    close = close.iloc[:-1]  # the newest bar was unfinished
    main, _ = macd(close.to_numpy())
    assert_allclose(main[200:], recorded[close.index[200:]], rtol=0, atol=1e-10)


def features_by_loops(bars):
    opens, highs, lows, closes, volumes, _ = bars.to_numpy().T.tolist()
    typical, ranges, mains, rows = [], [], [], []
    fast = slow = closes[0]
    gain = loss = 0.0
    for i, (open_, high, low, close, volume) in enumerate(zip(opens, highs, lows, closes, volumes, strict=True)):
        if i:
            move, kept = close - closes[i - 1], 13 if i > 14 else 14
            gain, loss = (gain * kept + max(move, 0)) / 14, (loss * kept + max(-move, 0)) / 14
            ranges.append(max(high, closes[i - 1]) - min(low, closes[i - 1]))
        typical.append((high + low + close) / 3)
        centre = sum(typical[-14:]) / 14
        deviation = sum(abs(price - centre) for price in typical[-14:]) / 14
        fast, slow = fast + 2 / 13 * (close - fast), slow + 2 / 27 * (close - slow)
        mains.append(fast - slow)
        indicators = [
            100 - 100 / (1 + gain / loss) if i >= 14 else 0,
            (typical[-1] - centre) / (0.015 * deviation) if i >= 13 else 0,
            sum(ranges[-14:]) / 14 if i >= 14 else 0,
            mains[-1],
            sum(mains[-9:]) / 9 if i >= 8 else 0,
        ]
        rows.append([close - open_, high - open_, low - open_, volume / 1000, *indicators])
    return np.array(rows)


@pytest.mark.parametrize("seed", range(3))
def test_features_match_plain_loops(seed):
    bars = synthetic_bars(600, seed).iloc[::2]  # every other bar, so that opens gap from the previous close
    actual, expected = features(bars), features_by_loops(bars)
    assert actual.dtype == np.float64
    scale = expected.std(axis=0)
    assert_allclose(actual / scale, expected / scale, rtol=0, atol=1e-10, equal_nan=False)


@pytest.mark.parametrize("count", [1, 2, 8, 9, 13, 14, 15, 16, 299])
def test_later_bars_change_nothing(count):
    bars = synthetic_bars(300, 0)
    assert_array_equal(features(bars.head(count)), features(bars)[:count])


def test_warm_up_forgets_the_start():
    bars = synthetic_bars(1000, 0)
    whole, late = features(bars), features(bars.iloc[500:])
    assert (np.abs(late[WARM_UP:] - whole[500 + WARM_UP :]) < 1e-6 * whole.std(axis=0)).all()


@pytest.mark.parametrize("price", [1.1, 1.17813, 150.123])
def test_flat_market_without_volume(price):
    bars = pd.DataFrame(price, index=range(40), columns=["open", "high", "low", "close"])
    assert dict(zip(FEATURES, features(bars)[-1], strict=True)) == dict.fromkeys(FEATURES, 0) | {"rsi": 50}


def test_rsi_of_one_way_markets():
    assert rsi(np.arange(30.0))[-1] == 100
    assert rsi(-np.arange(30.0))[-1] == 0
