import random

import numpy as np
import pandas as pd
import pytest

from neuronet.errors import NeuroNetError
from neuronet.market.bars import bars_from_ticks, read_bars
from neuronet.market.ticks import holds_ticks, read_ticks, tick_chunks
from tests.manual import run_examples

MT5_HEADER = "<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>"
HEADER = "time,bid,ask"


def random_ticks(count=300, start="2024-02-03 23:50", gap=20_000):
    generator = np.random.default_rng(0)
    times = pd.Timestamp(start) + pd.to_timedelta(np.cumsum(generator.integers(1, gap, count)), "ms")
    bid = 110_000 + np.cumsum(generator.integers(-1, 2, count))
    ask = bid + generator.integers(4, 7, count)
    return pd.DataFrame({"bid": bid / 1e5, "ask": ask / 1e5}, times.as_unit("ns").rename("time"))


TICKS = random_ticks()


def written(row, ticks=TICKS):
    return [row.format(time, time.microsecond // 1000, bid=bid, ask=ask) for time, bid, ask in ticks.itertuples()]


def mt5(ticks=TICKS):
    changed = ticks.astype(str).where(ticks.diff() != 0, "")
    return [MT5_HEADER, *written("{0:%Y.%m.%d\t%H:%M:%S}.{1:03}\t{bid}\t{ask}\t\t\t6", changed)]


FORMATS = {
    "MT5": mt5(),
    "MT5 without flags or trailing tabs": [line.rpartition("\t")[0].rstrip() for line in mt5()],
    "MT5 without header": mt5()[1:],
    "Dukascopy": ["Time,Ask,Bid,AskVolume,BidVolume", *written("{0:%d.%m.%Y %H:%M:%S}.{1:03},{ask},{bid},2.3,1.5")],
    "Dukascopy, local": ["Local time,Ask,Bid", *written("{0:%d.%m.%Y %H:%M:%S}.{1:03} GMT+0200,{ask},{bid}")],
    "ask first without header": written("{0:%Y.%m.%d %H:%M:%S}.{1:03},{ask},{bid},2.3,1.5"),
    "HistData": written("{0:%Y%m%d %H%M%S}{1:03},{bid:.6f},{ask:.6f},0"),
    "TrueFX": written("EUR/USD,{0:%Y%m%d %H:%M:%S}.{1:03},{bid},{ask}"),
    "copy_ticks": [
        ",time,bid,ask,last,volume,time_msc",
        *(f"0,{t.value // 10**9},{bid},{ask},0.0,0,{t.value // 10**6}" for t, bid, ask in TICKS.itertuples()),
    ],
    "spreadsheet days": [
        HEADER,
        *(f"{t.value / 86400e9 + 25569:.9f},{bid},{ask}" for t, bid, ask in TICKS.itertuples()),
    ],
    "decimal commas": [line.replace(".", ",") for line in ["Bid;Ask;Time", *written("{bid};{ask};{0}")]],
}


@pytest.fixture
def save(tmp_path):
    def save(lines, encoding="utf-8", newline="\r\n"):
        path = tmp_path / "ticks.csv"
        path.write_bytes(newline.join(lines).encode(encoding))
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("neuronet.market.reading.sources.BLOCK_CHARACTERS", 1000)


def assert_same(ticks, expected=TICKS):
    pd.testing.assert_frame_equal(ticks, expected, check_exact=True, check_freq=False)


def assert_reads(path, expected=TICKS, **options):
    assert_same(read_ticks(path, **options), expected)
    assert_same(pd.concat(tick_chunks(path, **options)), expected)


@pytest.mark.parametrize("name", FORMATS)
def test_format(save, caplog, name):
    path = save(FORMATS[name])
    assert holds_ticks(path)
    assert_reads(path)
    assert not caplog.records


@pytest.mark.parametrize("seed", range(20))
def test_ticks_do_not_depend_on_blocks_encoding_or_direction(save, monkeypatch, seed):
    choose = random.Random(seed).choice
    monkeypatch.setattr("neuronet.market.reading.sources.BLOCK_CHARACTERS", choose([301, 997, 5000]))
    monkeypatch.setattr("neuronet.market.ticks.CHUNK_TICKS", choose([7, 1000]))
    header, *rows = FORMATS[choose(["MT5", "Dukascopy", "copy_ticks", "decimal commas"])]
    rows = choose([rows, rows[::-1], [*rows[:99], "", header, *rows[99:], "End"]])
    assert_reads(save(["Ticks", header, *rows], choose(["utf-8", "utf-16"]), choose(["\n", "\r\n", "\r"])))


def test_chunks_come_before_the_file_is_read(save, small_blocks):
    chunks = tick_chunks(save([*mt5(), "2024.02.30\t00:00:00.000\t1.1\t1.2"]))
    assert 0 < len(next(chunks)) < 50
    with pytest.raises(NeuroNetError, match=r"line 302: the date '2024\.02\.30' is not a time"):
        list(chunks)


def test_blank_or_zero_means_unchanged(save, caplog):
    rows = ["01,,1.5", "02,1.1,", "03,,", "04,0,1.4", "04,1.2,"]
    ticks = read_ticks(save([HEADER, *(f"2024-01-02 00:00:{row}" for row in rows)]))
    assert ticks.index.second.tolist() == [2, 3, 4, 4]
    assert ticks.to_numpy().tolist() == [[1.1, 1.5], [1.1, 1.5], [1.1, 1.4], [1.2, 1.4]]
    assert "line 5: a bid or ask of 0" in caplog.text


def test_dataframes(save):
    assert_reads(TICKS)
    assert_reads(TICKS.sample(frac=1, random_state=0))
    assert_reads(pd.read_csv(save(mt5()), sep="\t"))


@pytest.mark.parametrize("when", ["%d/%m/%Y", "%m/%d/%Y"])
def test_date_of_a_later_block_settles_day_and_month(save, small_blocks, when):
    ticks = random_ticks(start="2024-02-01", gap=8_000_000)
    lines = [HEADER, *written(f"{{0:{when} %H:%M:%S.%f}},{{bid}},{{ask}}", ticks)]
    assert_reads(save(lines), ticks)
    with pytest.raises(NeuroNetError, match=r"line 2: .*--day-first or --month-first"):
        read_ticks(save(lines[:100]))
    assert_reads(save(lines[:100]), ticks[:99], dayfirst=when.startswith("%d"))


def test_late_ticks_are_put_in_order(save, small_blocks, caplog):
    rows = FORMATS["HistData"].copy()
    for row in range(5, 290, 10):
        rows[row], rows[row + 1] = rows[row + 1], rows[row]
    assert_reads(save(rows))
    assert "line 7: the time goes back. Ticks put in order: 29." in caplog.text


def test_files_joined_in_the_wrong_order_need_the_whole_reader(save, small_blocks):
    path = save(FORMATS["HistData"][150:] + FORMATS["HistData"][:150])
    assert_same(read_ticks(path))
    with pytest.raises(NeuroNetError, match=r"line 151: the time goes back too far .* read_ticks"):
        list(tick_chunks(path))


@pytest.mark.parametrize("block", [50, 1000, 10**6])
def test_repeated_hour_keeps_its_order(save, monkeypatch, caplog, block):
    monkeypatch.setattr("neuronet.market.reading.sources.BLOCK_CHARACTERS", block)
    ticks = TICKS.set_axis(pd.date_range("2024-10-27 00:00:01", periods=300, freq="30s", tz="UTC", name="time"))
    read = pd.concat(tick_chunks(save(ticks.tz_convert("Europe/London").to_csv().splitlines())))
    np.testing.assert_array_equal(read, ticks)
    assert (read.index[119:240] == "2024-10-27 01:59:31").all() and read.index[240].hour == 2
    assert "line 122: the clock goes back an hour" in caplog.text


@pytest.mark.parametrize(("source", "target"), [(0, 119), (119, 1)])
def test_stray_tick_is_no_end_of_summer_time(save, source, target):
    ticks = TICKS.set_axis(pd.date_range("2024-10-27", periods=300, freq="30s", unit="ns", name="time"))
    header, *rows = ticks.to_csv().splitlines()
    rows.insert(target, rows.pop(source))
    assert_reads(save([header, *rows]), ticks)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER], "a header but no ticks"),
        (["time,bid,volume", "2024-01-02 01:00,1.1,5"], "no ask column"),
        (["time,open,high,low,close", "2024-01-02,2,3,1,2"], "holds bars, not ticks"),
        ([HEADER, "2024-01-02 01:00,1.1,n/a"], "line 2: the ask 'n/a' is not a usable number"),
        ([HEADER, "2024-01-02 01:00,-1.1,1.2"], "line 2: the bid '-1.1' is negative"),
        ([HEADER, "2024-01-02 01:00,1.2,1.1"], "line 2: the ask '1.1' is below the bid, as in most rows"),
        ([HEADER, "2024-01-02 01:00,1.2,"], "never has both a bid and an ask"),
        ([MT5_HEADER, "2024.01.02\t00:01.7\t1.1\t1.2"], "line 2: the time '00:01.7' has lost digits"),
        (["2024-01-02,1.1,300"], "no header, and its numbers are neither"),
        ([*FORMATS["TrueFX"][:2], "GBP/USD,20240204 00:00:00.000,1.2,1.3"], "line 3: .* one symbol"),
    ],
)
def test_bad_file_is_refused(save, lines, message):
    with pytest.raises(NeuroNetError, match=message):
        read_ticks(save(lines))


@pytest.mark.parametrize("seed", range(60))
def test_damaged_file_is_refused_or_gives_sound_ticks(save, seed):
    generator = random.Random(seed)
    text = list("\n".join(generator.choice(list(FORMATS.values()))[:5]))
    for _ in range(generator.randint(1, 3)):
        text[generator.randrange(len(text))] = generator.choice(["", *'\t\n",.:-9e '])
    try:
        ticks = read_ticks(save(["".join(text)]))
    except NeuroNetError as error:
        assert "ticks.csv" in str(error)
    else:
        assert ticks.index.is_monotonic_increasing and (ticks > 0).all(axis=None)


def test_only_what_is_held_whole_is_limited_in_size(save, monkeypatch):
    monkeypatch.setattr("neuronet.market.reading.tick_order.MAX_WHOLE_BYTES", 1024)
    assert_same(pd.concat(tick_chunks(save(mt5()))))
    with pytest.raises(NeuroNetError, match=r"larger than the limit .* tick_chunks"):
        read_ticks(save(mt5()))
    with pytest.raises(NeuroNetError, match=r"larger than the limit .* newest tick first"):
        next(tick_chunks(save(FORMATS["TrueFX"][::-1])))


@pytest.mark.parametrize(("timeframe", "rule"), [("M1", "1min"), ("M15", "15min"), ("D1", "24h")])
def test_bars_from_ticks_match_pandas(save, small_blocks, timeframe, rule):
    expected = TICKS["bid"].resample(rule).ohlc()
    expected["tick_volume"] = TICKS["bid"].resample(rule).count().astype(float)
    expected["spread"] = ((TICKS["ask"] - TICKS["bid"]) * 1e5).round().resample(rule).min()
    expected = expected.dropna().pipe(lambda bars: bars.set_axis(bars.index.as_unit("s")))
    assert_same(read_bars(save(mt5()), timeframe=timeframe), expected)
    assert_same(bars_from_ticks(TICKS, timeframe), expected)


@pytest.mark.parametrize(("gap", "timeframe"), [(1000, "M1"), (600_000, "M5"), (7_200_000, "H1")])
def test_timeframe_follows_the_length_of_the_ticks(caplog, gap, timeframe):
    ticks = random_ticks(10_000, gap=gap)
    assert_same(read_bars(ticks), read_bars(ticks, timeframe=timeframe))
    assert f" {timeframe} bars from the ticks" in caplog.text


def test_manual_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples("docs/market-data.md")
    assert "00:01:14.513  1.10425  1.10481" in capsys.readouterr().out


def test_unrounded_ticks_give_no_spread(caplog):
    assert "spread" not in bars_from_ticks(TICKS * np.pi, "M1")
    assert "cannot be counted in points" in caplog.text
