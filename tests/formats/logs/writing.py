"""Log lines as the programs print them, with made-up values."""

from provision.formats.logs import LogReader, TrainingLog

BANNER = "using world size: 16 and model-parallel size: 4 \n"


def read(text: str | bytes) -> TrainingLog:
    reader = LogReader()
    reader.feed(text.encode() if isinstance(text, str) else text)
    return reader.finish()


def numbers(log: TrainingLog) -> list[int | None]:
    return [step.step for step in log.steps]


def glm(step: int, ms: float = 812.5, loss: float = 7.25) -> str:
    return (
        f" iteration {step:8d}/{9000:8d} | elapsed time per iteration (ms): {ms:.1f} |"
        f" learning rate 3.000E-05 | lm loss {loss:.6E} | loss scale 512.0 |\n"
    )


def megatron(step: int, loss: float | None = 7.25, skipped=0, nan=0, batch=96) -> str:
    field = "" if loss is None else f" lm loss: {loss:.6E} |"
    return (
        f" [2024-02-03 04:05:06] iteration {step:8d}/{9000:8d} | consumed samples: {step * 96} |"
        " elapsed time per iteration (ms): 812.5 | learning rate: 3.000000E-05 |"
        f" global batch size: {batch:5d} |{field} loss scale: 512.0 |"
        f" number of skipped iterations: {skipped:3d} | number of nan iterations: {nan:3d} |\n"
    )


def megatron_deepspeed(step: int, time: str = "(s): 1.15") -> str:
    return (
        f" iteration {step:8d}/{9000:8d} | consumed samples: 96 | consumed tokens: 98304 |"
        f" elapsed time per iteration {time} | learning rate: 3.000E-05 |"
        " global batch size:    96 | lm loss: 7.250000E+00 | actual seqlen:  1024 |"
        " number of skipped iterations:   0 | number of nan iterations:   0 |"
        " samples per second: 83.478 | TFLOPs: 41.07 |\n"
    )


def stamp(seconds: int) -> str:
    return f"[2024-02-03 04:{seconds // 60:02d}:{seconds % 60:02d},250] [INFO]"


def engine(step: int, seconds: int, skipped: int = 0) -> str:
    return f"{stamp(seconds)} [logging.py:9:log_dist] [Rank 0] step={step}, skipped={skipped}, \n"


def timer(step: int, seconds: int, rate: float = 48.5) -> str:
    return (
        f"{stamp(seconds)} [timer.py:9:stop] epoch=0/micro_step={step}/global_step={step},"
        f" RunningAvgSamplesPerSec={rate}, CurrSamplesPerSec=1.5, MemAllocated=1.0GB\n"
    )


def trainer(step: int, per_epoch: int = 100) -> str:
    loss, epoch = round(9 - step / 1000, 4), round(step / per_epoch, 2)
    return f"{ {'loss': loss, 'grad_norm': 0.5, 'learning_rate': 3e-05, 'epoch': epoch} }\n"


def bar(step: int, seconds: int, total: int = 100, rate: str = " 2.00s/it") -> str:
    clock = f"{seconds // 60:02d}:{seconds % 60:02d}"
    return f"\r{100 * step // total:3d}%|██▊   | {step}/{total} [{clock}<01:00, {rate}]"


def trainer_banner(examples: int, batch: int, total: int) -> str:
    return (
        f"***** Running training *****\n  Num examples = {examples:,}\n"
        f"  Total train batch size (w. parallel, distributed & accumulation) = {batch:,}\n"
        f"  Total optimization steps = {total:,}\n"
    )
