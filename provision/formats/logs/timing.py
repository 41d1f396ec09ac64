"""Times steps that have no time of their own by other lines of the log."""

from collections.abc import Iterable, Iterator

from provision.formats.logs.model import Step


def time_by(clock: Iterable[Step], steps: Iterable[Step]) -> Iterator[Step]:
    """Each step takes the mean of the clock's intervals that it overlaps, if they cover it."""
    ticks = iter(clock)
    tick = next(ticks, None)
    for step in steps:
        end = step.step or 0
        total, covered, rate = 0.0, 0, None
        while tick:
            tick_end = tick.step or 0
            overlap = min(end, tick_end) - max(end - step.span, tick_end - tick.span)
            if overlap > 0:
                rate = tick.samples_per_s
                if tick.ms is not None:
                    total, covered = total + tick.ms * overlap, covered + overlap
            if tick_end > end:
                break
            tick = next(ticks, None)
        ms = round(total / covered, 4) if covered == step.span else None
        yield Step(step.step, ms, step.loss, step.span, rate)
