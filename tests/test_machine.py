"""A machine that lacks something gets one message, with the remedy for its system."""

import errno
import os
import re
import shutil
import sys
from importlib import import_module
from types import SimpleNamespace

import pyopencl as cl
import pytest

import neuronet as nn
from neuronet import files
from neuronet.device import discovery, host
from tests.command import neuronet
from tests.engine.cases import CASES
from tests.manual import ROOT


def devices(**environment):
    """Drivers read their settings once, so each case needs a process."""
    return neuronet("devices", **environment)


def assert_one_message(done, message):
    assert done.returncode == 2
    assert re.fullmatch(f"Error: .*{message}.*\n", done.stderr), done.stderr


@pytest.fixture
def only_pocl():
    if sys.platform != "linux" or any(host.POCL not in device.driver for device in nn.Context.devices()):
        pytest.skip("needs Linux with PoCL as its only driver")


@pytest.fixture
def a_file(tmp_path):
    """Not even root can write below it."""
    (tmp_path / "file").touch()
    return tmp_path / "file"


def test_no_driver(only_pocl, tmp_path):
    assert_one_message(devices(OCL_ICD_VENDORS=str(tmp_path / "absent")), "No OpenCL device was found. Install")


def test_the_wheels_pocl_needs_no_linker(only_pocl, tmp_path):
    if host._needs_linker(nn.Context.devices()[0].handle.platform):
        pytest.skip("this PoCL is older")
    done = devices(PATH=str(tmp_path), POCL_CACHE_DIR=str(tmp_path))
    assert (done.returncode, done.stdout.split()[-1]) == (0, "works")


@pytest.mark.parametrize("version", ["OpenCL 1.2 pocl 1.8  Linux", "OpenCL 3.0 PoCL 7.1  Linux, Release"])
def test_an_older_pocl_with_no_linker(version, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="linux"))
    with pytest.raises(nn.NeuroNetError, match=r"needs the linker `ld`.*apt install binutils"):
        host.check(SimpleNamespace(name=host.POCL, version=version))


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "POCL_CACHE_DIR"])
def test_an_unwritable_cache(only_pocl, a_file, variable):
    assert_one_message(devices(**{variable: str(a_file)}), f"Cannot keep compiled kernels in {a_file}.*{variable}=")


@pytest.mark.parametrize(("system", "remedy"), [("linux", "export XDG_CACHE_HOME"), ("win32", r"\$env:PYOPENCL_NO")])
def test_a_disk_that_fills_up_before_a_build(system, remedy, monkeypatch):
    with nn.Context() as ctx:
        monkeypatch.setattr(host, "sys", SimpleNamespace(platform=system))
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        with pytest.raises(nn.NeuroNetError, match=f"No space left.*32 MB free.*{remedy}"):
            nn.Net(ctx, CASES["dense"]).feedForward([0] * 7)


@pytest.mark.parametrize(
    ("system", "remedy"), [("linux", "apt install"), ("win32", "CPU Runtime"), ("darwin", "conda")]
)
def test_each_system_is_told_its_driver(system, remedy, monkeypatch):
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(discovery, "_platforms", list)
    with pytest.raises(nn.NeuroNetError, match=f"No OpenCL device was found.*{remedy}"):
        nn.Context()


def test_a_missing_kind_of_device_is_told_its_driver(only_pocl, monkeypatch):
    monkeypatch.setenv("NEURONET_DEVICE", "gpu")
    with pytest.raises(nn.NeuroNetError, match=r"NEURONET_DEVICE is set.*There are: .*or install your graphics"):
        nn.Context()


@pytest.mark.parametrize("code", ["MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY"])
def test_a_driver_that_is_out_of_memory(ctx, code, monkeypatch):
    def refuse(*_):
        raise cl.RuntimeError(cl._cl._ErrorRecord(routine="clCreateBuffer", code=getattr(cl.status_code, code), msg=""))

    monkeypatch.setattr(cl, "Buffer", refuse)
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(nn.NeuroNetError, match=f"{code}.*fewer streams.*Task Manager"):
        nn.Net(ctx, CASES["dense"])


@pytest.mark.parametrize(
    ("system", "code", "remedy"),
    [
        ("linux", errno.ENOSPC, "Free some space"),
        ("linux", errno.EACCES, "ls -ld"),
        ("win32", errno.EACCES, "such as Excel"),
        ("win32", errno.EINVAL, "A name cannot hold"),
    ],
)
def test_a_failed_save_names_the_remedy_and_keeps_the_old_file(ctx, tmp_path, monkeypatch, system, code, remedy):
    def fail(_):
        raise OSError(code, "")

    (tmp_path / "model.h5").write_text("old")
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(nn.NeuroNetError, match=rf"Cannot write .*model\.h5: {os.strerror(code)}.*{remedy}"):
        nn.Net(ctx, CASES["dense"]).save(tmp_path / "model.h5")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.h5", "old")]


def test_an_output_folder_is_tried_before_it_is_needed(a_file, tmp_path):
    assert list(files.make_folder(tmp_path / "a" / "b").iterdir()) == []
    with pytest.raises(nn.NeuroNetError, match=r"Cannot write in .*run"):
        files.make_folder(a_file / "run")


@pytest.fixture
def memory():
    pytest.importorskip("psutil")
    return import_module("tools.memory")


def test_memory_is_flat(memory):
    """In a process of its own, since what earlier tests have left in this one may grow meanwhile."""
    courses = import_module("tools.process").in_new_process(memory.measure, "raft-small", 3000, 10)
    growth = {title: each.growth for title, each in courses.items()}
    assert max(growth.values()) < 5, growth


def test_a_leak_would_show(memory):
    kept = []
    assert memory.course(lambda: kept.append(b"x" * 2**25), 10).growth > 100


def test_the_package_needs_nothing_of_posix():
    modules = r"^\s*(import|from) (fcntl|grp|pty|pwd|resource|termios|tty)\b"
    calls = r"os\.(fork|getuid|geteuid|killpg|mkfifo|nice|sched_\w+|setsid|symlink|uname)\("
    signals = r"signal\.(alarm|SIG(ALRM|HUP|KILL|USR))"
    paths = r"""preexec_fn|["']/(dev|proc|tmp)\b"""
    found = [
        f"{path.name}: {match[0]}"
        for path in (ROOT / "neuronet").rglob("*.py")
        for match in re.finditer(f"{modules}|{calls}|{signals}|{paths}", path.read_text("utf-8"), re.MULTILINE)
    ]
    assert not found
