"""The examples of the manual's pages on training."""

from neuronet.trading.runs.record import read_record
from tests.manual import run_examples
from tests.trading.runs import undrawn


@undrawn()
def test_the_stages_example_ends_in_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("docs/training.md")["outcome"].page.exists()


def test_the_own_model_is_trained_and_fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/own-models.md")
    assert read_record(names["folder"]).settings["history"] == 6
    assert (names["folder"] / "actor.h5").exists() and names["errors"][-1] < names["errors"][0]
