"""Orders recorded operations by what they declare to read and write."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from neuronet.device import durations, fusion, tiling
from neuronet.device.arena import Lifetime
from neuronet.device.jobs import Job
from neuronet.device.table import Foreign, Op, Scan, Step
from neuronet.device.tensor import Storage, Tensor
from neuronet.device.variant import Variant

_DELAY = 1.0  # microseconds by which a longer chain may hold up what is as urgent


@dataclass(eq=False)
class Node:
    work: Job | Scan | Foreign
    level: int  # the longest chain of nodes before it
    after: set["Node"] = field(default_factory=set)

    def storages(self) -> Iterator[Storage]:
        return (operand.tensor.storage for operand, _ in self.work.touches())


def needed(steps: Sequence[Step], results: Iterable[Storage]) -> list[Step]:
    """The steps that a result or anything persistent depends on."""
    wanted, kept = set(results), []
    for step in reversed(steps):
        storages = [(operand.tensor.storage, written) for operand, written in step.touches()]
        if any(written and (storage.persistent or storage in wanted) for storage, written in storages):
            wanted.update(storage for storage, _ in storages)
            kept.append(step)
    return kept[::-1]


def graph(steps: Sequence[Step], variant: Variant) -> list[Node]:
    """Each step after every step whose reads or writes it would disturb, in the order of the levels."""
    nodes = _one_for_each(steps, variant)
    if variant.one_sample:
        nodes = _chained(nodes, variant)
    return sorted(nodes, key=lambda node: node.level)


def _one_for_each(steps: Sequence[Step], variant: Variant) -> list[Node]:
    history: defaultdict[Storage, list[tuple[Tensor, bool, Node]]] = defaultdict(list)
    nodes = []
    for step in steps:
        touches = [(operand.tensor, written) for operand, written in step.touches()]
        after = {
            node
            for tensor, written in touches
            for other, other_written, node in history[tensor.storage]
            if (written or other_written) and tensor.overlaps(other)
        }
        work = tiling.tiled(step, variant) if isinstance(step, Op) else step
        nodes.append(node := Node(work, _level(after), after))
        for tensor, written in touches:
            if written and tensor.size == tensor.storage.size:
                history[tensor.storage].clear()  # whoever waits for this node has waited for those
            history[tensor.storage].append((tensor, written, node))
    return nodes


def _level(after: Iterable[Node]) -> int:
    return max((node.level + 1 for node in after), default=0)


def _duration(node: Node, variant: Variant) -> float:
    return durations.of_job(node.work, variant) if isinstance(node.work, Job) else 0


def _chained(nodes: Sequence[Node], variant: Variant) -> list[Node]:
    """An operation joins the job of the last one that it waits for, where their tiles allow.

    Whatever else waits for that job then starts later, so on a GPU's queue none of it may be as urgent.
    """
    after = {node: node.after for node in nodes} if variant.waits_on_gpu else {}
    ways = durations.ways(after, lambda node: _duration(node, variant))
    followers: defaultdict[Node, set[Node]] = defaultdict(set)
    for node in ways:
        for earlier in node.after:
            followers[earlier].add(node)
    hosts: dict[Node, Node] = {}
    for node in nodes:
        node.after = {hosts[earlier] for earlier in node.after}
        node.level, hosts[node] = _level(node.after), node
        latest = [earlier for earlier in node.after if earlier.level == node.level - 1]
        if len(latest) != 1 or not isinstance((host := latest[0]).work, Job) or not isinstance(node.work, Job):
            continue
        others = followers[host] - {node}
        if any(ways[other] + _duration(node, variant) > ways[node] + _DELAY for other in others):
            continue
        if fusion.join(host.work, node.work, variant):
            host.after |= node.after - {host}
            hosts[node], followers[host] = host, others | followers[node]
    return [node for node in nodes if hosts[node] is node]


def users(nodes: Iterable[Node]) -> dict[Storage, list[Node]]:
    result: dict[Storage, list[Node]] = {}
    for node in nodes:
        for storage in dict.fromkeys(node.storages()):
            result.setdefault(storage, []).append(node)
    return result


def lifetime(users: Sequence[Node], slack: int) -> Lifetime:
    """`slack` keeps the memory for some more levels, so that its next tenant seldom has to wait for it."""
    return users[0].level, users[-1].level + slack
