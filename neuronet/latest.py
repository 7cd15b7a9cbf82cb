"""What a net's latest call left on the device, and the gradients that linked nets send back to it."""

from dataclasses import dataclass
from typing import NamedTuple

from neuronet.device.tensor import Floats, Tensor
from neuronet.passes import Backward, Forward


class Link(NamedTuple):
    """A layer of another net, at the bar that was read."""

    received: dict[int, Floats]  # that bar's
    layer: int
    size: int


@dataclass(slots=True)
class LatestBar:
    forward: Forward
    front: tuple[int, ...]  # () for one stream given without that axis
    output: Floats | None  # of feedForward, after which a backward pass may follow
    received: dict[int, Floats]  # gradients that other nets sent, by layer
    sources: tuple[Link | None, ...] = (None, None)  # of the first and the second input
    backward: Backward | None = None

    def shaped(self, values: Floats) -> Floats:
        """With an axis of streams only if the input had one."""
        return values.reshape(*self.front, -1)

    def layer_output(self, index: int) -> Floats:
        forward = self.forward
        return self.shaped(forward.plan.read(forward.traces[0].outputs[index])[-forward.streams :])

    def gradient(self, tensor: Tensor | None, size: int) -> Floats:
        """One of the tensors of `backward`."""
        assert self.backward
        return self.shaped(self.backward.read(tensor, size))

    def send_gradients(self) -> None:
        """After a backward pass, to the nets that gave the inputs. It replaces what they had at those layers."""
        assert self.backward
        if not any(self.sources):
            return
        tensors = self.backward.input, self.backward.second
        links = [(link, tensor) for link, tensor in zip(self.sources, tensors, strict=True) if link]
        for link, _ in links:
            link.received.pop(link.layer, None)
        for link, tensor in links:  # one layer may have given both inputs
            link.received[link.layer] = self.gradient(tensor, link.size) + link.received.get(link.layer, 0)
