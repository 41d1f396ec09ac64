"""Which NVIDIA driver a CUDA release needs, from NVIDIA's "CUDA Compatibility"."""

import re

# From 11 on, a driver runs every minor release of its major one.
_OLDEST_DRIVER = {
    "9.0": 384,
    "9.1": 390,
    "9.2": 396,
    "10.0": 410,
    "10.1": 418,
    "10.2": 440,
    "11": 450,
    "12": 525,
    "13": 580,
}


def oldest_driver(cuda: str) -> int | None:
    """None for a release that the table lacks."""
    parts = re.findall(r"\d+", cuda)
    return _OLDEST_DRIVER.get(".".join(parts[:2])) or _OLDEST_DRIVER.get("".join(parts[:1]))


def release_of(driver: str) -> int:
    """470 of 470.57.02; 0 where it has none."""
    release = re.match(r"[0-9]{1,4}", driver)
    return int(release[0]) if release else 0
