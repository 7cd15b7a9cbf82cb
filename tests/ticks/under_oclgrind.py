"""Runs the warps' and the losses' kernels on Oclgrind's simulated device, in a CPU's form or in a GPU's.

oclgrind --data-races python -m tests.ticks.under_oclgrind KERNELS RESULTS.npz
"""

import sys
from dataclasses import replace

import numpy as np

import neuronet as nn
from neuronet.device import program
from tests.ticks.cases import AWKWARD


def results(ctx):
    """Each case's output and gradients. On the way it is given values that would take it far outside its arrays."""
    found = {}
    for name, make in AWKWARD.items():
        case = make(np.random.default_rng(0), 35 if name == "triplet" else 6)  # so that lanes share the anchors
        net = case.net(ctx)
        for factor in (-1e30, 300, 1):
            y = net.feedForward(factor * case.x, abs(factor) * case.second)
            gradients = net.gradients(np.ones_like(y))
        found[name] = np.hstack([y, gradients["input"], gradients["second"]])
    return found


def main(kernels, path):
    is_cpu = kernels == "cpu"
    program._OPTIONS.append("-cl-opt-disable" if is_cpu else "-Drestrict=")  # as in tests/engine/under_oclgrind.py
    with nn.Context("oclgrind", driver="plain", lanes=1 if is_cpu else 64) as ctx:
        ctx.variant = replace(ctx.variant, vector=16 if is_cpu else 4, extras=True)  # one program for every plan
        np.savez(path, **results(ctx))


if __name__ == "__main__":
    main(*sys.argv[1:])
