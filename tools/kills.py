"""Kills `neuronet run` at random moments, and checks that resuming ends in the bits of a run that was left alone.

Every other kill comes while a file is being written. Other arguments go to `neuronet run`.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from neuronet.market.synthetic import synthetic_bars

_POLL = 0.001


def start(arguments: list[str], out: Path) -> "subprocess.Popen[str]":
    """Returns once the run has begun its work, since a kill while Python starts would show nothing."""
    command = [sys.executable, "-u", "-m", "neuronet", "run", *arguments, "--out", str(out)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    if not any(line.startswith("Folder") for line in iter(process.stdout.readline, "")):
        raise SystemExit(f"The run in {out} did not start or resume: exit status {process.wait()}.")
    return process


def finish(process: "subprocess.Popen[str]") -> None:
    process.communicate()
    if process.returncode:
        raise SystemExit(f"A run failed with exit status {process.returncode}.")


def being_written(out: Path) -> set[Path]:
    try:
        return set(out.rglob(".*.*.tmp"))
    except OSError:  # the checkpoint's folder has just gone
        return set()


def kill_once(arguments: list[str], out: Path, seconds: float, while_saving: bool) -> bool:
    """Returns whether the run was still at work."""
    process = start(arguments, out)
    end, stale = time.monotonic() + seconds, being_written(out)
    while process.poll() is None and (time.monotonic() < end or (while_saving and not being_written(out) - stale)):
        time.sleep(_POLL)
    if process.poll() is not None:
        finish(process)
        return False
    process.kill()
    process.communicate()
    return True


def results(out: Path) -> dict[str, bytes]:
    """The report is left out, since it says how long the run took."""
    files = (path for path in out.rglob("*") if path.suffix in (".h5", ".nnw", ".csv", ".npz"))
    return {
        path.relative_to(out).as_posix(): path.read_bytes() for path in files if "checkpoint" not in path.parent.name
    }


def check(arguments: list[str], folder: Path, kills: int, per_run: int, seed: int) -> None:
    process, began = start(arguments, folder / "whole"), time.monotonic()
    finish(process)
    duration, expected = time.monotonic() - began, results(folder / "whole")
    chance, done, runs = random.Random(seed), 0, 0
    while done < kills:
        runs += 1
        out, before = folder / f"killed-{runs}", done
        while done < kills and not (out / "report.json").exists():
            done += kill_once(arguments, out, chance.uniform(0, 2 * duration / per_run), while_saving=bool(done % 2))
        if not (out / "report.json").exists():
            finish(start(arguments, out))
        found = results(out)
        if different := sorted(name for name in expected | found if found.get(name) != expected.get(name)):
            raise SystemExit(f"After {done - before} kills, these differ in {out}: {', '.join(different)}.")
        print(f"Run {runs}: killed {done - before} times, and {len(found)} files have the same bits.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=50, help="in all")
    parser.add_argument("--per-run", type=int, default=10, help="about how many kills one run takes")
    parser.add_argument("--kill-seed", type=int, default=0, help="of the moments")
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        if not arguments:
            synthetic_bars(2000, signal=0.3).to_csv(file := Path(name, "EURUSD.csv"))
            arguments = [str(file), "--model", "raft-small", "--epochs", "8"]
        check(arguments, Path(name), options.kills, options.per_run, options.kill_seed)


if __name__ == "__main__":
    main()
