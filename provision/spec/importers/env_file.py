"""`.deepspeed_env`: `NAME=value` lines, as DeepSpeed takes them or as a shell would."""

import re
from typing import NamedTuple

from provision.spec.refusal import Refusal
from provision.spec.text import check_decoded, decode, read_lines, split_value
from provision.spec.values import ENV_NAME

_ASSIGNMENT = re.compile(rf"(?P<export>export\s+)?(?P<name>{ENV_NAME})\s*=(?P<rest>.*)")


class Variable(NamedTuple):
    line: int
    typed: str  # with its quotes
    value: str


def read_env_file(content: str | bytes, name: str) -> dict[str, str]:
    """Nothing is expanded. `name` is the file's, for messages."""
    return {key: variable.value for key, variable in read_variables(content, name).items()}


def tidy_env_file(content: str | bytes, name: str) -> str:
    """The same file as DeepSpeed can read it, with the quotes and `$` that its shell is to see."""
    return "".join(f"{key}={v.typed}\n" for key, v in read_variables(content, name).items())


def read_variables(content: str | bytes, name: str) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}

    def read(number: int, line: str) -> None:
        # No message shows any of the line: it may hold a secret.
        match = _ASSIGNMENT.fullmatch(line)
        if match is None:
            fix = "Write NAME=value, with letters, digits and _ in the name, or start it with #."
            raise Refusal("this line does not set a variable", fix)
        key = match["name"]
        if key in variables:
            cause = f"{key} is already set on line {variables[key].line}"
            raise Refusal(cause, "Keep one of the two.")
        typed, value = split_value(match["rest"])
        check_decoded(value, number)
        if typed == value:
            typed = value = _unquoted(key, value, is_shell=bool(match["export"]))
        variables[key] = Variable(number, typed, value)

    read_lines(decode(content, name) if isinstance(content, bytes) else content, name, read)
    return variables


def _unquoted(key: str, value: str, is_shell: bool) -> str:
    """Refuses one that DeepSpeed and a shell would read differently."""
    if value.startswith(("'", '"')):
        fix = "Put the whole value in one pair of quotes, on one line."
        raise Refusal(f"the quote that opens the value of {key} does not close it", fix)
    if value.startswith(("\u201c", "\u2018")):
        raise Refusal(f"the value of {key} is in typographic quotes", "Use straight ones.")
    if re.search(rf"\s{ENV_NAME}=", value):
        fix = "Give each variable a line, or put the value in quotes."
        raise Refusal(f"the value of {key} runs on into what may be another variable", fix)
    return value.removesuffix(";") if is_shell else value
