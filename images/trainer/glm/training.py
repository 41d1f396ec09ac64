"""The training loop."""

import math
import time
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean

import deepspeed
import torch
import torch.utils.checkpoint
from deepspeed import DeepSpeedEngine
from deepspeed.accelerator import get_accelerator

from . import TrainerError, checkpoint, derive_seed
from .arguments import Settings
from .data import Corpus
from .distributed import World
from .model import GLM, Batch, RunLayer, keep_activations, whole_shapes
from .parallel import Grid, Group

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def train(settings: Settings, corpus: Corpus, world: World) -> None:
    _check_same_corpus(corpus, world)
    if settings.save:
        checkpoint.prepare(settings.save)
    grid = _grid(settings.model_parallel_size, world)
    engine = _engine(settings, world, grid)
    layout = _layout(settings, engine, world)
    world.say(f"using world size: {world.size} and model-parallel size: {grid.model.size} ")
    parameters = sum(shape.numel() for shape in whole_shapes(settings.architecture).values())
    world.say(
        f"GLM with {parameters:,} parameters in "
        f"{settings.precision} on {world.device.type}, ZeRO {layout['ZeRO stage']}, "
        f"global batch {engine.train_batch_size()}, {corpus.size:,} bytes of data"
    )
    done = checkpoint.load(engine, world, settings.load, layout) if settings.load else 0

    losses: list[float] = []
    since = time.perf_counter()
    for step in range(done + 1, settings.train_iters + 1):
        rate = settings.adam.lr * settings.schedule.factor(step)
        batches = _micro_batches(settings, corpus, engine, grid.data, step)
        loss = _step(engine, grid.data, batches, rate)
        if not math.isfinite(loss):
            raise TrainerError(f"the loss is {loss} at iteration {step}; lower the learning rate")
        losses.append(loss)

        if step % settings.log_interval == 0:
            now = time.perf_counter()
            seconds = (now - since) / len(losses)
            scale = _loss_scale(engine) if settings.precision == "fp16" else None
            world.say(log_line(step, settings.train_iters, seconds, rate, fmean(losses), scale))
            losses, since = [], now
        if settings.save and (step % settings.save_interval == 0 or step == settings.train_iters):
            checkpoint.save(engine, world, settings.save, step, layout)


def log_line(
    step: int, steps: int, seconds: float, rate: float, loss: float, scale: float | None
) -> str:
    """GLM's iteration line, to the character: other people's tools parse it."""
    line = (
        f" iteration {step:8d}/{steps:8d} | elapsed time per iteration (ms): {seconds * 1000:.1f} |"
        f" learning rate {rate:.3E} | lm loss {loss:.6E} |"
    )
    return line if scale is None else f"{line} loss scale {scale:.1f} |"


def _micro_batches(
    settings: Settings, corpus: Corpus, engine: DeepSpeedEngine, replicas: Group, step: int
) -> list[Batch]:
    """This rank's share of a global batch that depends only on the seed and the step."""
    indices = range(replicas.rank, engine.train_batch_size(), replicas.size)
    seeds = [derive_seed(settings.seed, step, index) for index in indices]
    samples = [settings.objective.sample(corpus, seed) for seed in seeds]
    size = engine.train_micro_batch_size_per_gpu()
    return [
        Batch.of(samples[first : first + size], seeds[first : first + size], engine.device)
        for first in range(0, len(seeds), size)
    ]


def _step(engine: DeepSpeedEngine, replicas: Group, batches: list[Batch], rate: float) -> float:
    """Update the weights once, and return the mean loss over the global batch's targets."""
    for group in engine.optimizer.param_groups:
        group["lr"] = rate
    targets = replicas.reduce(torch.stack([batch.target_count() for batch in batches]).sum()).item()
    # DeepSpeed averages over ranks and micro batches. They differ in their number of targets,
    # so each divides by the mean number, not by its own.
    mean_targets = targets / (replicas.size * len(batches))
    total = torch.zeros((), device=engine.device)
    for batch in batches:
        loss = engine(batch)
        _backward(engine, loss / mean_targets)
        engine.step()
        total += loss.detach()
    return replicas.reduce(total).item() / targets


def _backward(engine: DeepSpeedEngine, loss: torch.Tensor) -> None:
    if engine.fp16_enabled() and not engine.zero_optimization():
        # Without ZeRO, DeepSpeed 0.20.3 divides gradients by the loss scale but never multiplies
        # by it. Replacing the first gradient is also right on versions that do multiply.
        scale = _loss_scale(engine) / engine.gradient_accumulation_steps()
        loss.register_hook(lambda first: torch.full_like(first, scale))  # type: ignore[no-untyped-call]
    engine.backward(loss)
    if not engine.zero_optimization():
        # In half precision without ZeRO, DeepSpeed looks for this mark on the gradient instead.
        for parameter in engine.module.parameters():
            parameter.grad.model_parallel = getattr(parameter, "model_parallel", False)


def _grid(model_size: int, world: World) -> Grid:
    if world.size % model_size:
        raise TrainerError(
            f"--model-parallel-size {model_size} does not divide the number of ranks, {world.size}"
        )
    return Grid.of(model_size)


def _engine(settings: Settings, world: World, grid: Grid) -> DeepSpeedEngine:
    dtype = DTYPES[settings.precision]
    if dtype not in get_accelerator().supported_dtypes():
        raise TrainerError(f"this {world.device.type} device does not support {settings.precision}")
    try:
        deepspeed.DeepSpeedConfig(settings.deepspeed_config, grid)
    except (AssertionError, ValueError, TypeError) as error:
        raise TrainerError(f"--deepspeed_config: {' '.join(str(error).split())}") from None

    # Built without storage, so that no rank holds an fp32 copy of a large model in host memory.
    with torch.device("meta"):
        model = GLM(
            settings.architecture,
            settings.hidden_dropout,
            settings.attention_dropout,
            _layer_runner(settings, grid),
            grid.model,
        )
    model.to(dtype).to_empty(device=world.device).initialize(settings.seed)
    for parameter in model.sliced_parameters():
        # DeepSpeed's gradient norm sums these over the ranks, and counts the others once.
        parameter.model_parallel = True  # type: ignore[attr-defined]

    matrices = [p for p in model.parameters() if p.ndim > 1]
    gains_and_biases = [p for p in model.parameters() if p.ndim == 1]
    optimizer = torch.optim.AdamW(matrices, **asdict(replace(settings.adam, lr=0)))
    optimizer.add_param_group({"params": gains_and_biases, "weight_decay": 0.0})
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, config=settings.deepspeed_config, mpu=grid
    )
    if not engine.zero_optimization():
        # In half precision DeepSpeed has just taken an empty step. The rate of 0 kept it from
        # decaying the weights; this keeps it out of Adam's bias correction.
        optimizer.state.clear()
    return engine


def _layer_runner(settings: Settings, grid: Grid) -> RunLayer:
    if settings.deepspeed_activation_checkpointing:
        deepspeed.checkpointing.configure(
            grid, settings.deepspeed_config, num_checkpoints=settings.architecture.num_layers
        )
        return partial(deepspeed.checkpointing.checkpoint)
    if settings.checkpoint_activations:
        return partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
    return keep_activations


def _layout(settings: Settings, engine: DeepSpeedEngine, world: World) -> checkpoint.Layout:
    stage = int(engine.zero_optimization_stage())
    layout = {**asdict(settings.architecture), "precision": settings.precision, "ZeRO stage": stage}
    layout["model-parallel size"] = settings.model_parallel_size
    if stage:
        layout["world size"] = world.size  # ZeRO cuts the optimizer's state into a piece a rank
    return layout


def _loss_scale(engine: DeepSpeedEngine) -> float:
    # ZeRO's optimizers hold the scale themselves; the plain fp16 one keeps it in its config.
    holder = getattr(engine.optimizer, "loss_scale_config", engine.optimizer)
    return float(holder.cur_scale)


def _check_same_corpus(corpus: Corpus, world: World) -> None:
    sizes = world.gather(corpus.size)
    for rank, size in enumerate(sizes):
        if size != sizes[0]:
            raise TrainerError(
                f"--train-data differs between hosts: {sizes[0]:,} bytes on rank 0, "
                f"{size:,} on rank {rank}"
            )
