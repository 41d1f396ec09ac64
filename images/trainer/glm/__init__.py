"""A small GLM: autoregressive blank infilling on DeepSpeed."""

import hashlib


class TrainerError(Exception):
    """A failure that one line explains, so it is shown without a traceback."""


def derive_seed(*path: int | str) -> int:
    """The seed of one random choice, named by a path such as (seed, step, sample).

    No generator outlives the choice it was made for. That is why results do not depend on the
    number of ranks, and why a checkpoint needs no random state.
    """
    return int.from_bytes(hashlib.blake2b(repr(path).encode(), digest_size=7).digest(), "big")
