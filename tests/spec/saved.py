"""The ways in which an editor saves the same text, and the hosts that a file converts to."""

import pytest

from provision.errors import BadInput
from provision.spec.importers.hosts_file import import_hosts

SAVERS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gbk comment": lambda text: "# 训练集群\n".encode("gbk") + text.encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n\n").encode(),
    "non-breaking spaces": lambda text: text.replace(" ", "\u00a0").encode(),
}


def convert(folder, content, *groups):
    path = folder / "hosts"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return import_hosts(path, groups)


def refusal(folder, content, *groups):
    with pytest.raises(BadInput) as caught:
        convert(folder, content, *groups)
    return str(caught.value)
