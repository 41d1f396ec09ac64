"""The learning rate as a function of the step, so that a checkpoint need not hold it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

# From the share of the decay that has passed to the share of the drop that is still to come.
DECAY_STYLES: dict[str, Callable[[float], float]] = {
    "constant": lambda passed: 1.0,
    "linear": lambda passed: 1 - passed,
    "cosine": lambda passed: (1 + math.cos(math.pi * passed)) / 2,
}


@dataclass(frozen=True)
class Schedule:
    lr_decay_style: str
    lr_decay_iters: int
    lr_decay_ratio: float
    warmup: float

    def factor(self, step: int) -> float:
        """The share of the peak learning rate to use at a step, counted from 1."""
        warmup_steps = self.warmup * self.lr_decay_iters
        if step <= warmup_steps:
            return step / warmup_steps
        passed = 1.0
        if step < self.lr_decay_iters:
            passed = (step - warmup_steps) / (self.lr_decay_iters - warmup_steps)
        to_come = DECAY_STYLES[self.lr_decay_style](passed)
        return self.lr_decay_ratio + (1 - self.lr_decay_ratio) * to_come
