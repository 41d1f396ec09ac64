"""Logs and reports to test with."""

from provision.formats.logs import Step
from provision.report.facts import Origin
from provision.report.model import Report

GPU = "gpu.log --job xxlarge-perf --card V100-PCIE --cards 16"
MLU = "mlu.log --job xxlarge-perf --card MLU370-X8 --cards 16"
BOTH = "gpu.log mlu.log --job xxlarge-perf --card V100-PCIE,MLU370-X8 --cards 16"


def glm_log(times, loss=5.0, interval=50):
    return "".join(
        f" iteration {line * interval:8}/     200 | elapsed time per iteration (ms): {ms} |"
        f" learning rate 1.000E-04 | lm loss {loss:.6E} | loss scale 64.0 |\n"
        for line, ms in enumerate(times, 1)
    )


def report_of(losses=(5.0, 4.0), name="log", first=1, **facts):
    steps = [Step(step, 100.0, loss) for step, loss in enumerate(losses, first)]
    return Report(Origin(name), steps, **facts)
