"""Someone at the keyboard: as a `Trust`, and in front of glmctl on a pseudo-terminal."""

import os
import pty
import re
import select
import subprocess
import termios
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from provision.remote import Keyring, UnknownKey
from tests.support.glmctl import GLMCTL

PROMPT = re.compile(r"(?:Passphrase|Password|sudo password) for [^\n]*?: ")


class Typist:
    def __init__(self, *answers: str) -> None:
        self._answers = list(answers)
        self.questions: list[str] = []
        self.keyring = Keyring(self._ask)

    def __call__(self, keys: Sequence[UnknownKey]) -> bool:
        return False

    def _ask(self, question: str) -> str:
        self.questions.append(question)
        return self._answers.pop(0)


@dataclass(frozen=True)
class Screen:
    code: int
    text: str
    prompts: list[str]
    echoes: bool  # afterwards


def on_terminal(inventory: Path, *words: str, typing: Sequence[str] = ()) -> Screen:
    """Types one entry at each prompt, and Ctrl-C at any further one."""
    ours, theirs = pty.openpty()
    argv = [*GLMCTL, "-i", str(inventory), *words]
    process = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs)
    shown, answered = b"", 0
    try:
        while True:
            has_ended = process.poll() is not None
            if select.select([ours], [], [], 0.05)[0]:
                shown += os.read(ours, 65536)
            elif has_ended:
                break
            if len(PROMPT.findall(shown.decode(errors="replace"))) > answered:
                os.write(ours, (typing[answered] if answered < len(typing) else "\x03").encode())
                answered += 1
        text, echoes = shown.decode(), bool(termios.tcgetattr(theirs)[3] & termios.ECHO)
        return Screen(process.returncode, text, PROMPT.findall(text), echoes)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
