"""Written for the tests, in the forms that the trainers print."""


def _megatron(middle, skipped, nan):
    return (
        f" iteration STEP/ 90 | global batch size:  8 | {middle} | actual seqlen:  64 | "
        f"number of skipped iterations:   {skipped} | number of nan iterations:   {nan} |"
    )


# Steps that show no NaN as their loss, each with whether the run has diverged.
LOSSLESS_STEPS = [
    ("{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.2}", True),
    ("{'loss': '0', 'grad_norm': 'nan', 'epoch': '0.2'}", True),
    ("{'loss': 0.0, 'grad_norm': 0.3, 'epoch': 0.2}", False),
    ("{'loss': 0.04, 'grad_norm': nan, 'epoch': 0.2}", False),
    (_megatron("loss scale: 1.0 | grad norm: nan", 0, 0), True),
    (_megatron("loss scale: 1.0", 10, 10), True),
    (_megatron("loss scale: 65536.0 | grad norm: nan", 1, 0), False),  # fp16 seeks its scale
    (_megatron("lm loss: 2.5E+00 | loss scale: 8.0", 1, 1), False),
]
