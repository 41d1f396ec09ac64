import math

import pytest

from provision.formats.logs import Step
from tests.formats.logs.writing import (
    BANNER,
    engine,
    glm,
    megatron,
    megatron_deepspeed,
    numbers,
    read,
    stamp,
)


@pytest.mark.parametrize(
    ("line", "name", "step"),
    [
        (glm(3), "glm", Step(3, 812.5, 7.25)),
        (megatron(3), "megatron", Step(3, 812.5, 7.25)),
        (megatron_deepspeed(3), "megatron-deepspeed", Step(3, 1150, 7.25, 1, 83.478)),
        (megatron_deepspeed(3, "(ms): 9.5"), "megatron-deepspeed", Step(3, 9.5, 7.25, 1, 83.478)),
    ],
)
def test_each_dialect_is_read_with_or_without_its_newline(line, name, step):
    for log in read(line), read(line.rstrip()):
        assert (log.format, log.steps, log.total_steps, log.cut_off) == (name, [step], 9000, False)


def test_validation_and_timer_lines_are_not_steps():
    others = " validation loss at iteration 2 | LM loss: 1.5E+00 |\ntime (ms) | forward: 3.50\n"
    log = read(glm(1) + others)
    assert (numbers(log), log.cut_off) == ([1], False)


def test_deepspeed_adds_its_skips_and_no_steps():
    log = read(engine(10, 0) + megatron(10) + engine(20, 9, skipped=3))
    assert (numbers(log), log.skipped_steps) == ([10], 3)


def test_skipped_and_nan_steps_have_no_loss():
    log = read(megatron(1, None, skipped=1) + megatron(2, None, skipped=1, nan=1) + megatron(3))
    assert [step.loss for step in log.steps] == [None, None, 7.25]
    assert (log.skipped_steps, log.nan_steps) == (2, [2])


def test_glm_prints_nan_and_counts_no_skips():
    log = read(glm(1, loss=math.nan) + glm(2, loss=math.inf) + "Found NaN loss, skip backward\n")
    assert (log.nan_steps, log.skipped_steps) == ([1, 2], None)
    assert log.notes == ["Batches that GLM dropped for a NaN loss: 1."]


@pytest.mark.parametrize("write", [glm, megatron, megatron_deepspeed])
def test_a_last_line_cut_anywhere_is_dropped(write):
    line = write(2).rstrip()
    for end in range(line.index("/") + 1, len(line)):
        log = read(write(1) + line[:end])
        assert (numbers(log), log.cut_off) == ([1], True), line[:end]


def test_a_line_cut_by_a_crash_does_not_spoil_the_next():
    log = read(glm(1) + glm(2).partition("5000")[0] + glm(3).rstrip() + glm(4))
    assert [(step.step, step.loss) for step in log.steps] == [(1, 7.25), (3, 7.25), (4, 7.25)]
    assert not log.cut_off


def test_settings_come_from_the_dump_and_the_banners():
    dump = {"num_layers": 6, "hidden_size": 384, "seq_length": 256, "log_interval": 25}
    dump |= {"ffn_hidden_size": 1, "encoder_num_layers": 1, "vocab_size": 1, "train_iters": None}
    log = read(
        BANNER
        + "> padded vocab (size: 1000) with 24 dummy tokens (new size: 1024)\n"
        + "".join(f"  {name} {'.' * (29 - len(name))} {value}\n" for name, value in dump.items())
        + f"{stamp(0)} [config.py:9:print]   train_batch_size ............. 84\n"
        + f"{stamp(0)} [config.py:9:print]   world_size ................... 4\n"
        + glm(50)
    )
    assert (log.layers, log.hidden, log.sequence_length, log.vocabulary) == (6, 384, 256, 1024)
    assert (log.world_size, log.model_parallel, log.global_batch) == (16, 4, 84)
    assert (log.steps[0].span, log.notes) == (25, [])


def test_deepspeeds_world_size_is_trusted_only_where_the_model_is_whole():
    config = f"{stamp(0)} [config.py:9:print]   world_size ................... 4\n"
    assert read(config + glm(1)).world_size is None
    assert read(config + engine(1, 0)).world_size == 4


def test_a_batch_that_ramps_up_is_noted():
    log = read(megatron(1, batch=32) + megatron(2, batch=64))
    assert log.notes == ["The global batch changes within the log; its last value is 64."]
