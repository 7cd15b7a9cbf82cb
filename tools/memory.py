"""Checks that memory stays flat over many live steps, and over many nets built and closed.

python -m tools.memory [--model raft-small] [--steps 100000] [--nets 200]
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil

import neuronet as nn

PARTS = 10
WARM_PARTS = 3  # in which kernels are compiled and the allocator's pools fill


@dataclass(frozen=True)
class Course:
    """The process's resident memory in MB, after each tenth of the work."""

    sizes: list[float]

    @property
    def growth(self) -> float:
        """From floor to floor, since Python collects cycles only now and then."""
        return min(self.sizes[-WARM_PARTS:]) - min(self.sizes[WARM_PARTS - 1 : 2 * WARM_PARTS - 1])


def course(work: Callable[[], object], count: int) -> Course:
    sizes = []
    for _ in range(PARTS):
        for _ in range(count // PARTS):
            work()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return Course(sizes)


def stepper(context: nn.Context, model: str, learning: bool) -> Callable[[], None]:
    """Builds the model's encoder, and returns a function that gives it one bar."""
    net, rng = nn.Net(context, nn.preset(model).encoder), np.random.default_rng(0)
    net.TrainMode(learning)
    times, target = np.zeros(max(layer.second_size for layer in net.layers)), np.zeros(net.sizes[-1])

    def step() -> None:
        net.feedForward(rng.normal(size=net.sizes[0]), times)
        if learning:
            net.backProp(target)

    return step


def measure(model: str, steps: int, nets: int) -> dict[str, Course]:
    def in_own_context() -> None:
        with nn.Context() as own:
            stepper(own, model, learning=True)()

    with nn.Context() as context:
        return {
            f"{steps:,} live steps": course(stepper(context, model, learning=False), steps),
            f"{steps // 10:,} learning steps": course(stepper(context, model, learning=True), steps // 10),
            f"{nets} nets in one Context": course(lambda: stepper(context, model, learning=True)(), nets),
            f"{nets} nets, each in its own": course(in_own_context, nets),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="raft-small", help="a preset")
    parser.add_argument("--steps", type=int, default=100_000, help="live ones; a tenth as many learn")
    parser.add_argument("--nets", type=int, default=200, help="to build, in one Context and again each in its own")
    parser.add_argument("--most", type=float, default=5, help="the growth in MB above which it exits with status 1")
    options = parser.parse_args()
    print(nn.Context().description)
    courses = measure(options.model, options.steps, options.nets)
    for title, each in courses.items():
        print(f"{title:<28}{each.growth:+7.1f} MB   ({' '.join(f'{size:.0f}' for size in each.sizes)})")
    sys.exit(any(each.growth > options.most for each in courses.values()))


if __name__ == "__main__":
    main()
