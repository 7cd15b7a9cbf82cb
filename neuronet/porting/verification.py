"""Checks a model against a trace, and looks for the patches that would explain a difference."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, islice

from neuronet.arguments import checked_amount, checked_flag
from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.files import FilePath
from neuronet.formats.nnw.defects import Effect, touching
from neuronet.formats.nnw.revisions import is_later_type
from neuronet.formats.nnw.schema import Blueprint
from neuronet.library import NEW, OLD, quirk_names
from neuronet.net import Net
from neuronet.porting.flips import Follower
from neuronet.porting.replay import Replay
from neuronet.porting.trace import read_trace
from neuronet.porting.verdict import Mismatch, Verdict

TOLERANCE = 1e-5
MOST_SETS = 40  # of fixes, tried for each place where the trace departs
_NO_FIX = ("decoder_width", "raw_time")  # one changes shapes, and the other no layer

_Fixes = frozenset[str]


def verify(
    context: Context,
    model: FilePath,
    trace: FilePath,
    *,
    revision: int | None = None,
    fixes: Iterable[str] = (),
    tolerance: float = TOLERANCE,
    search: bool = True,
) -> Verdict:
    """Replays the trace up to its first mismatch. With `search`, other fixes and the other revision are then tried.

    A value matches if |ours - recorded| <= tolerance * (1 + |recorded|).
    """
    stated, recorded, tolerance = quirk_names(fixes), read_trace(trace), checked_amount("tolerance", tolerance)
    search = checked_flag("search", search)

    def replay(more: _Fixes = frozenset(), revision: int | None = revision) -> Replay:
        return Replay(Net.load(context, model, revision=revision, fixes=stated | more), recorded, tolerance)

    first = replay()
    verdict, blueprint, quirks = _judge(first), first.blueprint, first.net.quirks
    del first  # so that only one net at a time holds device memory
    if verdict.mismatch and search:
        logging.getLogger("neuronet").info("The trace differs. Trying whether a patched library explains it...")
        other = OLD + NEW - blueprint.revision
        could_be_old = not any(is_later_type(layer.type) for layer in blueprint.descriptions)
        if could_be_old and _matches(lambda: replay(revision=other)):
            verdict.revision = other
        else:
            verdict.fixes = _find_fixes(replay, blueprint, quirks, verdict.mismatch)
    return verdict


def _judge(replay: Replay) -> Verdict:
    verdict = Verdict([layer.name for layer in replay.layers], replay.tolerance, notes=replay.notes)
    follower = Follower(replay)
    while verdict.steps < replay.steps and not verdict.mismatch:
        errors, verdict.mismatch = follower.step(verdict.steps)
        verdict.errors |= {layer: max(error, verdict.errors.get(layer, 0.0)) for layer, error in errors.items()}
        verdict.steps += 1
    verdict.flips, verdict.near_threshold = follower.flips, follower.near if verdict.mismatch else 0
    return verdict


def _matches(make: Callable[[], Replay]) -> bool:
    try:
        return bool(_judge(make()))
    except NeuroNetError:  # the file does not fit that arithmetic
        return False


def _first_mismatch(replay: Replay) -> Mismatch | None:
    """Quicker than `_judge`, since it follows no flips."""
    for step in range(replay.steps):
        replay.feed(step)
        if mismatch := replay.compare(step)[1]:
            return mismatch
    return None


def _find_fixes(
    replay: Callable[[_Fixes], Replay], blueprint: Blueprint, quirks: _Fixes, start: Mismatch
) -> list[str] | None:
    """Takes the fixes that get furthest through the trace, until it ends or none helps. None that it gives is spare."""
    chosen: _Fixes = frozenset()
    mismatch: Mismatch | None = start
    while mismatch:
        best, reached = chosen, mismatch
        for more in islice(_sets(blueprint, quirks - chosen, mismatch.layer), MOST_SETS):
            try:
                found = _first_mismatch(replay(chosen | more))
            except NeuroNetError:  # the saved state does not fit these fixes
                continue
            if found is None or found[:3] > reached[:3]:
                best, reached = chosen | more, found or reached
            if found is None:
                break
        if best == chosen:
            return None
        chosen, mismatch = best, _judge(replay(best)).mismatch
    for name in sorted(chosen):
        if len(chosen) > 1 and _judge(replay(chosen - {name})):
            chosen -= {name}
    return sorted(chosen)


def _sets(blueprint: Blueprint, quirks: _Fixes, layer: int) -> Iterator[_Fixes]:
    """Of the quirks up to a layer, the likeliest first: people patch what writes outside a buffer."""
    effects = [
        (defect.quirk, defect.effect)
        for defect, paths in touching(blueprint).items()
        if defect.quirk and defect.quirk in quirks.difference(_NO_FIX) and int(paths[0].partition("/")[0]) <= layer
    ]
    every = sorted({quirk for quirk, _ in effects})
    unsafe = sorted({quirk for quirk, effect in effects if effect is Effect.UNDEFINED})
    seen = {frozenset[str]()}
    for names, sizes in ((unsafe, range(len(unsafe) + 1)), (every, [1, len(every), *range(2, len(every))])):
        for subset in (frozenset(each) for size in sizes for each in combinations(names, size)):
            if subset not in seen:
                seen.add(subset)
                yield subset
