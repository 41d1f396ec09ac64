"""Figures and facts as text."""

from collections.abc import Mapping

from provision.report.model import Report

FIGURES = {
    "step_ms": "step time",
    "samples_per_s": "samples/s",
    "tokens_per_s": "tokens/s",
    "tflops_per_card": "TFLOP/s a card",
    "efficiency": "efficiency",
    "mfu": "MFU",
    "final_loss": "final loss",
}


def printable(text: str) -> str:
    """Logs and saved reports come from others, and may hold line breaks and terminal codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float) -> str:
    """Four significant digits, and every digit before the point."""
    return f"{value:.0f}" if abs(value) >= 999.95 or not value else f"{value:#.4g}"


def figure(report: Report, key: str) -> str:
    value = vars(report.figures).get(key, report.final_loss)
    if value is None:
        return "-"
    if key == "step_ms":
        return f"{value:.2f} ms"
    return f"{value:.2%}" if key in ("efficiency", "mfu") else number(value)


def describe(report: Report) -> str:
    """As in "GLM-XXLarge on 16 MLU370-X8 cards"."""
    hardware, settings = report.hardware, report.settings
    if hardware.accelerator == "cpu":
        place = "CPUs"
    else:
        words = (hardware.cards, hardware.simulated and "simulated", hardware.card)
        noun = "card" if hardware.cards == 1 else "cards"
        place = " ".join(map(str, filter(None, (*words, any(words) and noun))))
    return printable(" on ".join(filter(None, (settings.model or settings.job, place))))


def facts_of(report: Report) -> dict[str, dict[str, str]]:
    """By heading, and only those that are known."""
    hardware, settings, origin = report.hardware, report.settings, report.origin
    groups: dict[str, Mapping[str, object]] = {
        "Hardware": {
            "accelerator": hardware.accelerator,
            "card": hardware.card,
            "simulated": "yes" if hardware.simulated else None,
            "cards": None if hardware.accelerator == "cpu" else hardware.cards,
            "chips a card": None if hardware.accelerator == "cpu" else hardware.chips,
            "peak a card": hardware.peak_tflops and f"{hardware.peak_tflops:g} TFLOP/s",
            "hosts": hardware.hosts,
            "network": hardware.network,
            "driver": hardware.driver,
        },
        "Software": {
            **report.software,
            "trainer": settings.trainer,
            "image": origin.image,
            "image fingerprint": origin.fingerprint,
        },
        "Source": {
            "run" if origin.run else "log": origin.name,
            "log format": report.log.format,
            "started": origin.started,
            "user": origin.user,
            "host names": ", ".join(origin.hosts) or None,
            "command": origin.command,
            "edits": "; ".join(origin.edits) or None,
        },
        "Settings": {
            "job": settings.job,
            "model": settings.model,
            "layers": settings.layers,
            "hidden size": settings.hidden,
            "vocabulary": settings.vocabulary,
            "sequence length": settings.sequence_length,
            "global batch": settings.global_batch,
            "model parallelism": settings.model_parallel,
            "data parallelism": settings.data_parallel,
            "precision": settings.precision,
            "ZeRO stage": settings.zero,
            "overlap of communication": settings.overlap,
            "activation checkpointing": settings.checkpoint_activations,
        },
    }
    return {
        title: {printable(name): _text(value) for name, value in facts.items() if value is not None}
        for title, facts in groups.items()
    }


def _text(value: object) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else printable(str(value))
