from provision.formats.logs import Step
from tests.formats.logs.writing import engine, numbers, read, stamp, timer


def test_times_come_from_timestamps_and_rates_from_the_timer():
    script = "loss:0.75, global_step:20\n"
    log = read(engine(10, 5) + timer(10, 5) + engine(20, 30, 2) + timer(20, 30, 50) + script)
    assert log.steps == [Step(10, None, None, 10, 48.5), Step(20, 2500, 0.75, 10, 50)]
    assert (log.format, log.skipped_steps) == ("deepspeed", 2)


def test_the_old_timer_is_read():
    log = read(engine(10, 5) + f"{stamp(5)} [timer.py:9:stop] 0/40, SamplesPerSec=3.25\n")
    assert log.steps[0].samples_per_s == 3.25


def test_the_timer_numbers_steps_only_when_it_is_alone():
    assert numbers(read(timer(10, 5) + timer(20, 30))) == [10, 20]
    assert numbers(read(engine(510, 5) + timer(10, 5) + engine(520, 9))) == [510, 520]


def test_the_pause_at_a_restart_is_no_step_time():
    banner = f"{stamp(900)} [Rank 0] DeepSpeed info: version=0.9.0, git-hash=unknown\n"
    log = read(engine(10, 0) + engine(20, 10) + banner + engine(30, 950) + engine(40, 960))
    assert ([step.ms for step in log.steps], log.restarts) == ([None, 1000, None, 1000], 1)


def test_overflows_are_counted_once_each():
    def overflow(rank):
        return f"{stamp(0)} [deepspeed] OVERFLOW! Rank {rank} Skipping step. Attempted\n"

    assert read(overflow(0) + overflow(1)).skipped_steps == 1
    assert read(overflow(0) + engine(10, 5, skipped=1) + overflow(0)).skipped_steps == 2


def test_no_number_is_read_cut_short():
    log = read(engine(10, 0) + engine(200, 9).partition("0, skipped")[0])
    assert (numbers(log), log.cut_off) == ([10], True)
    assert read(engine(10, 0) + timer(10, 0).partition("8.5")[0]).steps[0].samples_per_s is None
