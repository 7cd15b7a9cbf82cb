"""Files of descriptions as users have them: read_descriptions and `neuronet describe`."""

import json
import os

import pytest

import neuronet as nn
from neuronet.formats.descriptions import read_fields
from tests.command import neuronet
from tests.formats.mqh.support import ENCODINGS, SAMPLES, sample_text, source
from tests.manual import ROOT, run_examples


def expected(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def describe(*arguments):
    """With no OpenCL driver in sight, and an output that takes only ASCII."""
    return neuronet("describe", *arguments, cwd=ROOT, OCL_ICD_VENDORS=os.devnull, PYTHONIOENCODING="ascii")


@pytest.mark.parametrize("name", ENCODINGS)
def test_the_samples_give_what_they_give_as_cpp(name):
    assert read_fields(SAMPLES / f"{name}.mqh") == expected(name)
    from_source, from_json = (nn.read_descriptions(SAMPLES / f"{name}.{suffix}") for suffix in ("mqh", "json"))
    assert from_source == from_json
    assert from_source.constants == from_json.constants == expected(name)["constants"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1251"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_resaved_sample_gives_the_same(encoding, newline, tmp_path):
    text = sample_text("spike_utf16").replace("spike//demo", "модель").rstrip()
    (tmp_path / "T.MQ5").write_text(text, encoding=encoding, newline=newline)
    wanted = expected("spike_utf16")
    wanted["constants"]["FileName"] = "модель"
    assert read_fields(tmp_path / "T.MQ5") == wanted


def test_an_expert_brings_its_flags_and_includes_but_not_the_library(tmp_path):
    write(tmp_path / "NeuroNet_DNG" / "NeuroNet.mqh", "#if never read")
    write(tmp_path / "Common" / "Sizes.mqh", '#include "width.MQH"\n#include "../Bot/Study.mq5"')
    write(tmp_path / "Common" / "Width.mqh", "#ifdef Study\n#define W 2\n#else\n#define W 1\n#endif")
    includes = '#include "..\\NeuroNet_DNG\\NeuroNet.mqh"\n#include "..\\\\common\\\\sizes.mqh" // sizes'
    trajectory = write(tmp_path / "Bot" / "Trajectory.mqh", source("d.type = defNeuronBaseOCL; d.count = W;", includes))
    assert nn.read_descriptions(trajectory)["net"][0].count == 1
    assert nn.read_descriptions(trajectory, defines=["Study"])["net"][0].count == 2
    expert = write(tmp_path / "Bot" / "Study.mq5", '#define Study\n#include "Trajectory.mqh"\n' * 2)
    assert nn.read_descriptions(expert) == {"net": [nn.LayerDescription("BaseOCL", count=2)]}


def test_an_error_in_an_include_names_that_file(tmp_path):
    write(tmp_path / "Inner.mqh", source("d.count = Missing;"))
    with pytest.raises(nn.NeuroNetError, match=r"Inner\.mqh, line 3: Missing"):
        nn.read_descriptions(write(tmp_path / "Outer.mq5", '#include "Inner.mqh"'))


def test_a_long_chain_of_includes_is_refused(tmp_path):
    for n in range(120):
        write(tmp_path / f"{n}.mqh", f'#include "{n + 1}.mqh"')
    with pytest.raises(nn.NeuroNetError, match="More than 100 files"):
        nn.read_descriptions(tmp_path / "0.mqh")


def test_nets_are_found_by_name():
    nets = nn.read_descriptions(SAMPLES / "inputs_ansi.mqh")
    assert nets["net"] is nets["Net"]
    with pytest.raises(nn.NeuroNetError, match=r"no net named 'actor'\. It has: Net"):
        nets["actor"]


def test_a_bare_list_is_one_net(tmp_path):
    nets = nn.read_descriptions(write(tmp_path / "layers.txt", '[{"type": "BaseOCL", "count": 3}]'))
    assert (nets, nets.constants) == ({"net": [nn.LayerDescription("BaseOCL", count=3)]}, {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": [],\n"b"}', "line 2: Not JSON"),
        ('{"a": [], "a": []}', "gives 'a' twice"),
        ('{"a": 3}', "'a' must be a list of layers"),
        ("{}", "must be a list of layers"),
        ('{"constants": {"N": null}, "a": []}', "the constant 'N' must be"),
        ('{"a": [{"type": "BaseOCL"}, {"type": "BaseOCL", "count": -1}]}', "layer 1 of a: A layer's count"),
        ("time,open\n1,2", "no description function"),
        ("\x89HDF\0\0\x01", "not a text file"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(nn.NeuroNetError, match=f"model.*{cause}"):
        nn.read_descriptions(write(tmp_path / "model", text))


@pytest.mark.parametrize(
    ("path", "defines", "cause"),
    [
        (None, (), "must be a path"),
        ("absent.mqh", (), "Cannot read absent.mqh"),
        ("RAFTEnc.nnw", (), "is a saved model"),
        ("encoder.HDF5", (), "is a saved model"),
        (SAMPLES, (), "is not a file"),
        ("T.mqh", 3, "must be a list of names"),
        ("T.mqh", ["A\n#include"], "must be a name"),
    ],
)
def test_a_bad_argument_is_refused(path, defines, cause):
    with pytest.raises(nn.NeuroNetError, match=cause):
        nn.read_descriptions(path, defines=defines)


def test_the_command_prints_json_and_names_what_is_lacking(tmp_path):
    text = sample_text("shared_layers").replace("defNeuronDropoutOCL", "defNeuronOfTomorrow")
    done = describe(write(tmp_path / "T.mqh", f'{text}#ifdef A\n#define Name "я"\n#endif'), "-D", "A")
    wanted = json.loads(json.dumps(expected("shared_layers")).replace("defNeuronDropoutOCL", "defNeuronOfTomorrow"))
    wanted["constants"]["Name"] = "я"
    assert (done.returncode, json.loads(done.stdout)) == (0, wanted)
    assert "defNeuronOfTomorrow" in done.stderr and "defNeuronEmbeddingOCL" in done.stderr
    assert "defNeuronBaseOCL" not in done.stderr


def test_the_command_fails_in_one_line(tmp_path):
    done = describe(write(tmp_path / "T.mqh", source("d.count = 1 / 0;")))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"Error: {tmp_path / 'T.mqh'}, line 3: Division by zero.\n"


def test_the_manual_is_right(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "descriptions.md").read_text(encoding="utf-8")
    text, printed = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("mql5", "json"))
    monkeypatch.chdir(tmp_path)
    assert read_fields(write(tmp_path / "Trajectory.mqh", text)) == json.loads(printed)
    assert run_examples("docs/descriptions.md")["y"].shape == (3,)
