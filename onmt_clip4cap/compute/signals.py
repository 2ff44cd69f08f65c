"""Putting off SIGTERM and Ctrl-C until a training step has ended and been saved."""

import signal
import threading
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist


class StopRequests:
    """Within its ``with`` block, notes the two signals in place of obeying them.

    A second Ctrl-C is obeyed at once. SIGTERM never is, since it often comes twice: from a
    scheduler, and again from a launcher that passes it on.
    """

    def __init__(self) -> None:
        self.number = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def agreed(self, device: torch.device) -> int:
        """Return the signal that any process of the job has had, or 0. All of them must ask."""
        if not dist.is_initialized():
            return self.number
        number = torch.tensor(self.number, device=device)
        dist.all_reduce(number, dist.ReduceOp.MAX)
        return int(number)

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number


def obey(number: int) -> None:
    """End as a signal that was put off asks, or do nothing for 0. Leave the process group first."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    if number:
        raise SystemExit(128 + number)
