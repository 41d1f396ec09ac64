"""How the wrapper tells a rank's death from other failures. Sent with each request."""

_BEFORE_A_PROGRAM = r"(^|[;&|\n])\s*((\w+=\S*|nohup|exec|env|time|setsid|\S*python[\d.]*|-u) +)*"
_LAUNCHER = (
    rf"{_BEFORE_A_PROGRAM}(\S*/)?(deepspeed|torchrun|accelerate launch|mpirun|orted)(\s|$)"
    r"|-m (deepspeed\.launcher\.launch|torch\.distributed\.(run|launch))\b"
)

# Scripts ask their peers such things over SSH, and an exit code other than 0 is an answer.
_CHORE = (
    r"(\[|(/[\w/]*/)?(test|true|false|p?kill|killall|pgrep|ps|grep|ls|stat|cat|which|command|type|cd"
    r"|echo|wc|head|tail|awk|xargs +kill|hostname|mkdir|rm|fuser|lsof"
    r"|nvidia-smi|cnmon|npu-smi|rocm-smi))([ \t](>&|[^;&|\n])*)?"
)
_HOUSEKEEPING = rf"\A\s*({_CHORE}([;&|\n][;&|\s]*|\Z))+\Z"  # nothing but chores

# A launch on one host bypasses SSH, and a script may hide the launcher's exit code.
_FAILURES = (
    r"(?<=\] )exits with return code = -?[1-9]\d*",  # DeepSpeed 0.5 and later
    r"subprocess\.CalledProcessError: Command '\[[^\n]*--local[_-]rank=\d+",  # 0.3; torch 1.x
    r"torch\.distributed\.elastic\.multiprocessing\.errors\.ChildFailedError",  # torchrun
    r"(?m)(?<=: )ssh exited with exit code 255$",  # pdsh did not reach a host
)

# For --stop-at-step, and to tell a hang.
_STEPS = (
    r"\biteration +(\d+)/ *\d+ \|",  # GLM and Megatron
    r"\bstep=(\d+), skipped=",  # DeepSpeed
    r"(?im)^(?:\S+: )? *step[ =:]+(\d{1,3}(?:,\d{3})+|\d+)\b",
)

# NCCL says so only with NCCL_DEBUG=INFO.
_SOCKETS = r"NCCL INFO (Using network Socket|NET/IB ?: No device found)"

_LOSS = r"""(?i)\bloss['"]?[ :=]+(tensor\()?['"]?[-+]?"""

# Hugging Face's Trainer prints a NaN loss as 0, and Megatron leaves it out.
HIDDEN_NAN = (
    r"\{'loss': '?0(?:\.0+)?'?, 'grad_norm': '?nan",
    r"grad norm: nan \| (?:[\w :.]+\| ){0,3}number of skipped iterations: +0 ",
    r"global batch size: +\d+ \| loss scale: .{0,200}nan iterations: +[1-9]",
)

PATTERNS = {
    "loss": _LOSS + r"\d",
    "bad_loss": "|".join((_LOSS + r"(nan|inf)\b", "Found NaN loss", *HIDDEN_NAN)),
    "unnumbered_step": r"\{'loss': ",  # Hugging Face's Trainer
    # Work between steps that is getting on: tqdm's bars, and Megatron's and GLM's evaluation.
    "side_work": r"\d/\d+ \[\d+:\d\d|Evaluating iter \d",
    "sockets": _SOCKETS,
    "steps": _STEPS,
    "launcher": _LAUNCHER,
    "housekeeping": _HOUSEKEEPING,
    "failures": _FAILURES,
}
