import io
import os
import random
import zipfile

import numpy as np
import pandas as pd
import pytest

from neuronet.errors import NeuroNetError
from neuronet.market.bars import read_bars
from neuronet.market.clock import epoch_seconds
from neuronet.market.synthetic import synthetic_bars

BARS = synthetic_bars(400, seed=1).iloc[::7]  # every hour of the day, and days on both sides of the 12th
HEADER = "time,open,high,low,close"


def export(bars=BARS, separator="\t", when="%Y.%m.%d\t%H:%M:%S", decimal="."):
    """The lines of an MT5 bar export. A tab in `when` gives the time a column of its own."""
    names = ["DATE", "TIME"] if "\t" in when else ["TIME"]
    rows = [[f"<{name}>" for name in (*names, "OPEN", "HIGH", "LOW", "CLOSE", "TICKVOL", "VOL", "SPREAD")]]
    for time, *prices, volume, spread in bars.itertuples():
        numbers = [f"{price:.5f}".replace(".", decimal) for price in prices]
        rows.append([*time.strftime(when).split("\t"), *numbers, f"{volume:.0f}", "0", f"{spread:.0f}"])
    return [separator.join(row) for row in rows]


@pytest.fixture
def read(tmp_path):
    def read(lines, encoding="utf-8", newline="\n", **options):
        path = tmp_path / "bars.csv"
        path.write_bytes(newline.join(lines).encode(encoding))
        return read_bars(path, **options)

    return read


def assert_same(bars, expected=BARS):
    pd.testing.assert_frame_equal(bars, expected, check_exact=True, check_freq=False)


EDITS = {
    "unchanged": lambda lines: lines,
    "lower case": lambda lines: [line.lower() for line in lines],
    "title": lambda lines: ["EURUSD, H1: open, high, low, close", "", 'Exported "today', *lines],
    "empty rows": lambda lines: ["", *lines[:5], "", "\t" * 8, "  ", *lines[5:], "", ""],
    "totals": lambda lines: [*lines, "Total\t\t61.5\t61.7\t61.4\t61.6\t9000\t0\t300"],
    "a blank line after each": lambda lines: [f"{line}\r\r" for line in lines],
    "footer": lambda lines: [*lines, "End of export"],
    "newest first": lambda lines: [lines[0], *lines[:0:-1]],
    "shuffled": lambda lines: [lines[0], *random.Random(0).sample(lines[1:], len(lines) - 1)],
    "no header": lambda lines: lines[1:],
    "title and no header": lambda lines: ["EURUSD hourly bars", *lines[1:]],
    "two exports joined": lambda lines: [*lines[:30], lines[0], *lines[20:]],
    "quoted": lambda lines: ['"' + line.replace("\t", '"\t"') + '"' for line in lines],
    "padded": lambda lines: [line.replace("\t", " \t ") + "\t\t" for line in lines],
    "aligned with spaces": lambda lines: [line.replace("\t", "   ") for line in lines],
    "columns reversed": lambda lines: ["\t".join(line.split("\t")[::-1]) for line in lines],
}
TIME_SPELLINGS = [
    "%Y.%m.%d\t%H:%M:%S",
    "%Y%m%d\t%H%M%S",
    "%Y-%m-%d 00:00:00\t%H:%M",
    "%d/%m/%Y\t%I:%M %p",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%Y-%m-%dT%H:%M:%S+09:00",
    "%Y%m%d%H%M",
    "%Y%m%d %H%M%S",
    "%d.%m.%Y %H:%M:%S.000 GMT+0200",
    "%m/%d/%Y %I:%M:%S %p",
    "%m/%d/%y %H:%M",
    "%d-%b-%Y %H:%M",
    "%a %d %B %Y %H:%M",
    "%A, %B %d, %Y %I:%M %p",
    "%d/%m/%y %H:%M",
    "%y.%m.%d %H.%M",
    "%Y年%m月%d日 %H:%M",
]


@pytest.mark.parametrize("edit", EDITS)
def test_edited_export_reads_like_the_clean_one(read, edit):
    assert_same(read(EDITS[edit](export())))


@pytest.mark.parametrize("when", TIME_SPELLINGS)
def test_spellings_of_time(read, when):
    assert_same(read(export(when=when)))


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_dialects_gives_the_same_bars(read, seed, monkeypatch):
    choose = random.Random(seed).choice
    monkeypatch.setattr("neuronet.market.reading.sources.BLOCK_CHARACTERS", choose([333, 1000, 10**6]))
    separator, decimal = choose(["\t.", "\t,", ";.", ";,", ",.", "|."])
    when = choose([when for when in TIME_SPELLINGS if separator not in when or separator == "\t"])
    lines = export(separator=separator, when=when, decimal=decimal)
    lines = EDITS[choose(["unchanged", "title", "newest first", "shuffled", "two exports joined"])](lines)
    assert_same(read(lines, choose(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]), choose(["\n", "\r\n", "\r"])))


@pytest.mark.parametrize("seed", range(60))
def test_damaged_file_is_refused_or_gives_sound_bars(read, seed):
    generator = random.Random(seed)
    text = list("\n".join(export(BARS.head(4))[seed % 2 :]))
    for _ in range(generator.randint(1, 3)):
        text[generator.randrange(len(text))] = generator.choice(["", *'\t\n",.:-9e '])
    try:
        bars = read(["".join(text)])
    except NeuroNetError as error:
        assert "bars.csv" in str(error)
    else:
        assert bars.index.is_monotonic_increasing and bars.index.is_unique
        assert np.isfinite(bars.to_numpy()).all() and (bars["high"] >= bars["low"]).all()


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_epoch_times_in_any_unit(read, scale):
    frame = BARS.set_axis(pd.Index(epoch_seconds(BARS) * scale, name="timestamp"))
    assert_same(read(frame.to_csv().splitlines()))
    assert_same(read_bars(frame))


def test_spreadsheet_day_numbers(read):
    assert read([HEADER, "45292.04167,1,1,1,1"]).index[0] == pd.Timestamp("2024-01-01 01:00")
    with pytest.raises(NeuroNetError, match=r"line 2: .* lost digits"):
        read([HEADER, "45292.04,1,1,1,1"])


def test_midnight_may_lack_its_time(read):
    assert_same(read([line.replace(" 00:00", "") for line in export(when="%Y-%m-%d %H:%M")]))


@pytest.mark.parametrize(("when", "dayfirst"), [("%d/%m/%Y", True), ("%m/%d/%Y", False), ("%d.%m.%y", True)])
def test_ambiguous_dates_need_the_option(read, when, dayfirst):
    early = BARS.loc[:"2023-10-12"]
    lines = export(early, when=f"{when}\t%H:%M")
    with pytest.raises(NeuroNetError, match=r"line 2: .*dayfirst=True.*--day-first or --month-first\)\.$"):
        read(lines)
    assert_same(read(lines, dayfirst=dayfirst), early)


def test_dayfirst_binds_only_dates_that_end_with_the_year(read):
    assert_same(read(export(), dayfirst=True))
    with pytest.raises(NeuroNetError, match=r"'13/10/2023' .* month first, as asked"):
        read(export(when="%d/%m/%Y\t%H:%M"), dayfirst=False)


def test_three_digits_after_a_comma_need_a_semicolon_or_the_option(read):
    lines = ["time\topen\thigh\tlow\tclose", "2024-01-02\t150,123\t150,456\t150,001\t150,222"]
    with pytest.raises(NeuroNetError, match=r"line 2: the open '150,123' .*decimal=','"):
        read(lines)
    assert read(lines, decimal=",")["open"].item() == 150.123
    assert read(lines, decimal=".")["open"].item() == 150123
    assert read([line.replace("\t", ";") for line in lines])["open"].item() == 150.123


@pytest.mark.parametrize(("price", "volume"), [("$41,859.5", "1,200"), ("41.859,5", "1.200"), ("41 859,5", "1 200")])
def test_grouped_thousands(read, price, volume):
    bars = read(["time;open;high;low;close;volume", ";".join(["2024-01-02", *[price] * 4, volume])])
    assert bars.iloc[0].tolist() == [41859.5] * 4 + [1200]


@pytest.mark.parametrize("rows", [("02,1", "03,2", "03,3", "04,4"), ("04,4", "03,3", "03,2", "02,1")])
def test_repeated_time_keeps_the_last_written(read, caplog, rows):
    assert read([HEADER, *(f"2024-01-{row},9,0,1" for row in rows)])["open"].tolist() == [1, 3, 4]
    assert "first 2024-01-03 00:00:00. Kept the last row of each; rows dropped: 1." in caplog.text


def test_range_is_widened_over_open_and_close(read, caplog):
    bars = read([HEADER, "2024-01-02,2,3,1,2", "2024-01-03,4,3,1,2", "2024-01-04,2,3,1,0.5"])
    assert bars[["high", "low"]].to_numpy().tolist() == [[3, 1], [4, 1], [3, 0.5]]
    assert "line 3: the open or close lies outside the range. Bars widened to hold them: 2." in caplog.text


def test_only_skipped_words_are_logged(read, caplog):
    read(EDITS["empty rows"](export()))
    assert not caplog.records
    read([HEADER, "2024-01-02,2,3,1,2", "holiday"])
    assert "line 3: this line holds no bar. Lines skipped: 1." in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-03,2,1,3,2,5", "the high '1' is below the low"),
        ("2024-01-03,2,n/a,1,2,5", "the high 'n/a' is not a usable number"),
        ("2024-01-03,2,3,1,nan,5", "the close 'nan' is not"),
        ("2024-01-03,2,inf,1,2,5", "the high 'inf' is not"),
        ('2024-01-03,"2,5",3,1,2,5', "the open '2,5' is not"),
        ("2024-01-03,2,3", "the low '' is not"),
        ("2024-01-03,2,3,1,2,", "the tick_volume '' is not"),
        ("2024-01-03,2,3,1,2,-5", "the tick_volume '-5' is negative"),
        ("2024-02-30,2,3,1,2,5", "the time '2024-02-30' is not a time"),
        ("2024-01-03 24:00,2,3,1,2,5", "the time '2024-01-03 24:00' is not a time"),
        ("########,2,3,1,2,5", "the time '########' is not a time"),
        ("today,2,3,1,2,5", "the time 'today' is not a time"),
        (",2,3,1,2,5", "the time '' is not a time"),
        ("2024-01-03,2,5,3,5,1,5,2,5,5", "there are more cells than the 6 columns"),
    ],
)
@pytest.mark.parametrize("block", [7, 10**6])
def test_bad_row_is_named_by_its_line(read, monkeypatch, block, row, message):
    monkeypatch.setattr("neuronet.market.reading.sources.BLOCK_CHARACTERS", block)
    with pytest.raises(NeuroNetError, match=f"bars.csv, line 5: {message}"):
        read(["A title", f"{HEADER},volume", "2024-01-02,2.1,3.1,1.1,2.1,5", "", row], newline="\r\n")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "no bars or ticks in its first 100 lines"),
        ([HEADER], "a header but no bars"),
        (["time,open,high,low", "2024-01-02,2,3,1"], "no close column"),
        (["2024-01-02,9,3,1,2", "2024-01-03,9,3,1,2"], "no header, and its numbers are not in the order"),
        (["date,hour,open,high,low,close", *(f"2024-01-02,{n},2,3,1,2" for n in range(3))], "no time of day"),
        ([HEADER, "1" * 200_000], "a line of more than 100,000 characters"),
        ([HEADER, *["2024-01-02 01:00,2,3,1,2"] * 200, "1" * 200_000], "a line of more than 100,000 characters"),
        (["open,high,low,close", "2,3,1,2"], "no times"),
        (["Datum;Schluss;Hoch;Tief;Start", "2024-01-02;2;3;1;2"], "no open, high, low, close column among 'Datum'"),
        ([f"{HEADER},close", "2024-01-02,2,3,1,2,7"], "2 close columns"),
        ([f"{HEADER},symbol", "2024-01-02,2,3,1,2,A", "2024-01-02,2,3,1,2,B"], "line 3: .* one symbol"),
        ([HEADER, '2024-01-02,"2,3,1,2'], "line 2: the open '2,3,1,2' is not"),
        ([HEADER, "2024-01-02" + ",1" * 30], "line 2: there are more cells than the 5 columns"),
        ([f"date,{HEADER}", "2024-01-02,7:61,2,3,1,2", "2024-01-02,8:00,2,3,1,2"], "line 2: the time '7:61'"),
    ],
)
def test_bad_layout_is_refused(read, lines, message):
    with pytest.raises(NeuroNetError, match=message):
        read(lines)


@pytest.mark.parametrize(
    ("lines", "times", "last"),
    [
        (  # Investing.com
            [
                '"Date","Price","Open","High","Low","Vol."',
                '"01/31/2024","2,580.5","2,946.2","3,739.7","2,298.8","7.5K"',
            ],
            ["2024-01-31"],
            [2946.2, 3739.7, 2298.8, 2580.5, 7500],
        ),
        (  # Binance's archive
            ["1651795200000,2.5,4,1,3,264.7,1651795259999,9670700.3,3057,71.0,2593768.8,0"],
            ["2022-05-06"],
            [2.5, 4, 1, 3, 264.7],
        ),
        (  # Forex Tester
            ["EURUSD,20010102,230100,2.5,4,1,3,7", "EURUSD,20010102,230200,2.5,4,1,3,7"],
            ["2001-01-02 23:01", "2001-01-02 23:02"],
            [2.5, 4, 1, 3, 7],
        ),
        (  # clocks that lost their leading zeros
            ["date,time,o,h,l,c", "20140801,0,2,4,1,3", "20140801,100,2,4,1,3", "20140801,93000,2,4,1,3"],
            ["2014-08-01 00:00", "2014-08-01 00:01", "2014-08-01 09:30"],
            [2, 4, 1, 3],
        ),
        (["timestamp,date,o,h,l,c", "1700000000,2023-11-14,2,4,1,3"], ["2023-11-14 22:13:20"], [2, 4, 1, 3]),
        (["Europe/London,Open,High,Low,Close,Volume", "2024-01-02T00:00:00Z,2,4,1,3,"], ["2024-01-02"], [2, 4, 1, 3]),
    ],
)
def test_other_vendors(read, lines, times, last):
    bars = read(lines)
    assert bars.index.tolist() == list(map(pd.Timestamp, times))
    assert bars.iloc[-1].tolist() == last


def test_rows_without_prices_are_skipped_and_counted(read, caplog):
    assert len(read([HEADER, "2024-01-01,null,null,null,null", "2024-01-02,2,3,1,2", "2024-01-03,,,,"])) == 1
    assert "line 2: this row has no prices. Rows skipped: 2." in caplog.text
    assert_same(read_bars(BARS.resample("h").last()))


def test_open_quote_swallows_no_rows(read):
    assert len(read([f"{HEADER},note", '2024-01-02,2,3,1,2,"a', "2024-01-03,2,3,1,2,b", '2024-01-04,2,3,1,2,c"'])) == 3


@pytest.mark.parametrize(("encoding", "sign"), [("utf-8", "€"), ("cp1252", "$")])
def test_encoding_is_found_wherever_the_head_of_a_long_file_ends(read, encoding, sign):
    row = f";41\xa0859,5 {sign}" * 4
    lines = [f"{day:%d.%m.%Y}{row}" for day in pd.date_range("2000-01-01", periods=1300)]
    for padding in range(12):
        assert (read([" " * padding + HEADER.replace(",", ";"), *lines], encoding) == 41859.5).all(axis=None)


def test_own_columns_follow_their_bars(read):
    lines = [f"{HEADER},Volume,RSI", "2024-01-04,2,3,1,2,9,55.5", "2024-01-03,2,3,1,2,8,NaN", "2024-01-02,2,3,1,2,7,"]
    bars = read(lines, columns=["rsi", "volume"])
    np.testing.assert_array_equal(bars.iloc[:, 4:], [[7, np.nan, 7], [8, np.nan, 8], [9, 55.5, 9]])
    assert_same(read_bars(bars, columns=["rsi", "volume"]), bars)
    with pytest.raises(NeuroNetError, match=r"no columns named 'atr' among 'time', .*'RSI'"):
        read(lines, columns=["atr"])


def test_shorter_bars_merge_into_a_timeframe():
    hourly = synthetic_bars(100, seed=0)
    rules = {"open": "first", "high": "max", "low": "min", "close": "last", "tick_volume": "sum", "spread": "min"}
    assert_same(read_bars(hourly, timeframe="h4"), hourly.resample("4h").agg(rules).dropna())
    with pytest.raises(NeuroNetError, match="bars of 60 minutes, which do not add up to M5"):
        read_bars(hourly, timeframe="M5")
    with pytest.raises(NeuroNetError, match=r"no timeframe '1h'\. Choose from: M1, "):
        read_bars(hourly, timeframe="1h")


def test_unreadable_sources(tmp_path):
    with zipfile.ZipFile(tmp_path / "bars.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("bars.csv"), "\n".join(export()), zipfile.ZIP_DEFLATED)
    sources = [
        (tmp_path / "absent.csv", "Cannot read"),
        (tmp_path, "is not a file"),
        (tmp_path / "bars.zip", "not a text file"),
        (io.StringIO(), "Pass a path or a DataFrame"),
    ]
    for source, message in sources:
        with pytest.raises(NeuroNetError, match=message):
            read_bars(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "bars.csv")
    with pytest.raises(NeuroNetError, match="is not a file"):
        read_bars(tmp_path / "bars.csv")


def test_file_size_is_limited(read, monkeypatch):
    monkeypatch.setattr("neuronet.market.bars.MAX_FILE_BYTES", 1024)
    with pytest.raises(NeuroNetError, match="larger than the limit"):
        read(export())


@pytest.mark.parametrize(
    "frame",
    [
        BARS,
        BARS.reset_index(),
        BARS.rename(columns=str.upper).iloc[::-1],
        BARS.tz_localize("Asia/Tokyo"),
        BARS.astype(str),
        pd.concat({"EURUSD=X": BARS}, axis=1).swaplevel(axis=1),
        BARS.assign(date=BARS.index.date, time=BARS.index.time).reset_index(drop=True),
        BARS.assign(day=BARS.index.day_of_week, date=BARS.index.date),
        pd.concat({"EURUSD": BARS}, names=["symbol"]),
        BARS.convert_dtypes(),
    ],
)
def test_dataframe_is_read_and_left_unchanged(frame):
    before = frame.copy()
    assert_same(read_bars(frame))
    assert_same(frame, before)


def test_bad_dataframes():
    with pytest.raises(NeuroNetError, match="has no times"):
        read_bars(BARS.reset_index(drop=True))
    with pytest.raises(NeuroNetError, match="DataFrame, row 3: the low ''"):
        read_bars(BARS.assign(low=BARS["low"].mask(np.arange(len(BARS)) == 3)))
    with pytest.raises(NeuroNetError, match="DataFrame, row 0: the time ''"):
        read_bars(BARS.set_axis(pd.DatetimeIndex([pd.NaT, *BARS.index[1:]])))
