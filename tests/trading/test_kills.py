"""A few of the kills that tools/kills.py deals fifty of."""

from tests.trading.runs import BARS, PLAIN, write_nets
from tools.kills import check


def test_a_killed_run_resumes_to_the_same_bits(tmp_path, capsys):
    BARS.head(900).to_csv(file := tmp_path / "EURUSD.csv")
    nets = {name: getattr(PLAIN, name) for name in ("encoder", "head", "actor", "critic")}
    model = write_nets(tmp_path / "plain.json", **nets)
    check([str(file), "--model", str(model), "--epochs", "4"], tmp_path, kills=3, per_run=6, seed=0)
    assert "10 files have the same bits" in capsys.readouterr().out
