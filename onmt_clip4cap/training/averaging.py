"""A moving average of the weights (``-average_decay``), by OpenNMT-py's rule."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


class MovingAverage:
    """Does nothing while ``decay`` is 0."""

    def __init__(self, model: nn.Module, decay: float):
        self._parameters = list(model.parameters())
        self._decay = decay
        self._others: list[Tensor] = []  # whichever of the two versions the model does not hold

    def update(self, step: int) -> None:
        if self._decay and not self._others:
            self._others = [parameter.data.clone() for parameter in self._parameters]
        for average, parameter in zip(self._others, self._parameters, strict=False):
            average.lerp_(parameter.data, max(self._decay, 1 - (step + 1) / (step + 10)))

    @contextmanager
    def applied(self) -> Iterator[list[Tensor]]:
        """Put the average into the model, and give the trained weights that it displaces."""
        self._swap()
        yield self._others
        self._swap()

    def resume(self, trained_weights: list[Tensor]) -> None:
        """Go on from a model that was saved with the average applied."""
        pairs = zip(trained_weights, self._parameters, strict=False)
        self._others = [trained.to(parameter.device) for trained, parameter in pairs]
        self._swap()
        if not self._decay:
            self._others = []

    def _swap(self) -> None:
        # By copying: DistributedDataParallel and cuDNN hold on to the parameters' memory.
        for other, parameter in zip(self._others, self._parameters, strict=False):
            held = parameter.data.clone()
            parameter.data.copy_(other)
            other.copy_(held)
