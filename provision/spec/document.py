"""YAML as a tree of text that remembers its lines.

No scalar is converted here. The model knows which keys are numbers, so `0755` and `no` reach
`env` as they were typed.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from provision.spec.refusal import quoted

MAX_DEPTH = 20
MAX_VALUES = 200_000

Keys = tuple[str | int, ...]

_NULLS = ("", "~", "null", "Null", "NULL")
_ODD_SPACE = "\u00a0\u2007\u202f\u3000"
_QUOTE_IT = "Put the value in quotes."


class Blank(str):
    """A YAML null. It leaves a setting at its default, and is plain text under `env`."""


class Fault(Exception):
    def __init__(self, line: int, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.line = line  # 0 for the file as a whole
        self.cause = cause
        self.fix = fix


@dataclass(frozen=True)
class Item:
    """A scalar, or a mapping, or a list, whose children are keyed by their index."""

    line: int
    value: "str | dict[str | int, Item]"
    is_list: bool = False

    @property
    def children(self) -> "dict[str | int, Item]":
        return self.value if isinstance(self.value, dict) else {}

    def plain(self) -> object:
        if isinstance(self.value, str):
            return self.value
        children = {key: child.plain() for key, child in self.value.items()}
        return list(children.values()) if self.is_list else children

    def nearest(self, keys: Keys) -> "tuple[Keys, Item]":
        """As much of a path as exists, and the item there."""
        if not keys or keys[0] not in self.children:
            return (), self
        rest, item = self.children[keys[0]].nearest(keys[1:])
        return (keys[0], *rest), item

    def line_of(self, *keys: str | int) -> int:
        return self.nearest(keys)[1].line

    def walk(self, at: Keys = ()) -> "Iterator[tuple[Keys, Item]]":
        for key, child in self.children.items():
            yield (*at, key), child
            yield from child.walk((*at, key))

    def without(self, paths: set[Keys], at: Keys = ()) -> "Item":
        if isinstance(self.value, str):
            return self
        kept = {
            key: child.without(paths, (*at, key))
            for key, child in self.value.items()
            if (*at, key) not in paths
        }
        return Item(
            self.line, dict(enumerate(kept.values())) if self.is_list else kept, self.is_list
        )


def read_document(text: str) -> tuple[Item, list[Fault]]:
    """The tree, and the faults that did not stop the reading. Raises the one that does."""
    text = _with_plain_lines(text)
    reader = _Reader(text)
    try:
        return reader.document(), reader.faults
    except MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except ReaderError as error:
        raise Fault(
            text.count("\n", 0, error.position) + 1,
            f"the control character U+{error.character:04X} is not allowed in YAML",
            "Remove it, and save the file as plain UTF-8 text.",
        ) from None
    except (ValueError, OverflowError, AssertionError) as error:
        # ruamel lets these out for an escape such as "\UFFFFFFFF" and for an unknown %YAML.
        raise Fault(0, f"not valid YAML: {error}", "Check \\ escapes and % directives.") from None


def _with_plain_lines(text: str) -> str:
    """Undoes what editors and web pages do to line ends and indentation."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    return re.sub(rf"(?m)^[ {_ODD_SPACE}]+", lambda match: " " * len(match[0]), text)


def _with_plain_gaps(text: str) -> str:
    """A space for each tab and odd space, but for a tab that indents: its width is unknown."""
    return re.sub(
        rf"(?m)(^ *\t[ \t]*(?=[^\s#]))|[\t{_ODD_SPACE}]", lambda match: match[1] or " ", text
    )


def _parse(text: str) -> Iterator[events.Event]:
    yield from YAML(typ="safe", pure=True).parse(text)


def _syntax_fault(error: MarkedYAMLError, text: str) -> Fault:
    problem = error.problem or "it cannot be read"
    # An unclosed quote or a missing colon is noticed later than it is made.
    noticed_late = "quoted scalar" in (error.context or "") or "expected ':'" in problem
    mark = error.context_mark if noticed_late else error.problem_mark
    number = text.count("\n", 0, mark.index) + 1
    line = text.split("\n")[number - 1]
    if re.match(r" *\t", line):
        return Fault(number, "this line is indented with a tab", "YAML takes only spaces there.")
    if line.startswith("```"):
        fix = "Remove the ``` lines that came along from Markdown."
    elif re.search(r"\w\[\d|\[[0-9a-fA-F]*:", line):
        fix = 'Put a host that has brackets in quotes: "gpu[01-08]".'
    elif "\uff1a" in line:
        fix = "Replace the full-width colon with `: `."
    else:
        fix = "Check the indentation, and quote a value that holds any of : # [ ] { } * & @ %"
    return Fault(number, f"not valid YAML: {problem}", fix)


class _Reader:
    """Builds the tree from parser events, so that limits apply before the work is done."""

    def __init__(self, text: str) -> None:
        self.faults: list[Fault] = []
        self._text = text
        self._events = _parse(_with_plain_gaps(text))
        self._anchors: dict[str, Item] = {}
        self._count = 0

    def document(self) -> Item:
        root: Item | None = None
        for event in self._events:
            if not isinstance(event, events.NodeEvent):
                continue
            item = self._item(event, depth=0)
            if isinstance(item.value, Blank):
                continue
            if root is not None:
                raise Fault(item.line, "a second YAML document starts here", "Remove the `---`.")
            root = item
        return Item(0, root.value, root.is_list) if root else Item(0, {})

    def _item(self, event: events.NodeEvent, depth: int) -> Item:
        line = event.start_mark.line + 1
        self._check_limits(line, depth)
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, depth)
        if isinstance(event, events.ScalarEvent):
            item = Item(line, self._scalar(event, line))
        elif isinstance(event, events.SequenceStartEvent):
            items = [self._item(child, depth + 1) for child in self._until_end()]
            item = Item(line, dict(enumerate(items)), is_list=True)
        else:
            item = Item(line, self._mapping(depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = item
        return item

    def _until_end(self) -> Iterator[events.NodeEvent]:
        while isinstance(event := next(self._events), events.NodeEvent):
            yield event

    def _check_limits(self, line: int, depth: int) -> None:
        self._count += 1
        if depth > MAX_DEPTH:
            raise Fault(line, f"nested more than {MAX_DEPTH} levels deep", "Check the brackets.")
        if self._count > MAX_VALUES:
            raise Fault(
                line,
                f"the file holds more than {MAX_VALUES} values, with its aliases expanded",
                "Use host ranges and cluster-wide settings instead of repeating them.",
            )

    def _alias(self, name: str, line: int, depth: int) -> Item:
        if name not in self._anchors:
            raise Fault(line, f"{quoted('*' + name)} names no earlier anchor", _QUOTE_IT)
        item = self._anchors[name]
        for keys, _ in item.walk():
            self._check_limits(line, depth + len(keys))
        return Item(line, item.value, item.is_list)

    def _scalar(self, event: events.ScalarEvent, line: int) -> str:
        text = self._as_typed(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.faults.append(Fault(line, f"{quoted(event.tag)} reads as a YAML tag", _QUOTE_IT))
        if re.search("[\ufffd\ud800-\udfff]", text):
            raise Fault(line, "this line is not valid UTF-8", "Save the file as UTF-8.")
        return Blank(text) if event.style is None and text in _NULLS else text

    def _as_typed(self, event: events.ScalarEvent) -> str:
        """The value with its own tabs and odd spaces, which the parser saw as spaces."""
        source = self._text[event.start_mark.index : event.end_mark.index]
        if _with_plain_gaps(source) != source:
            if event.style is None and _with_plain_gaps(source) == event.value:
                return source
            with suppress(YAMLError):
                return next(str(e.value) for e in _parse(source) if isinstance(e, type(event)))
        return str(event.value)

    def _mapping(self, depth: int) -> dict[str | int, Item]:
        own: dict[str | int, Item] = {}
        children = self._until_end()
        for key_event in children:
            key = self._item(key_event, depth)
            value_event = next(children)
            item = self._item(value_event, depth)
            if not isinstance(key.value, str):
                raise Fault(key.line, "a list or a mapping stands where a key should", _QUOTE_IT)
            if ":" not in self._text[key_event.end_mark.index : value_event.start_mark.index + 1]:
                # `{HCA: mlx5_0,mlx5_1}` would otherwise set HCA to half of its value.
                fix = "Inside { }, put a space after each colon, and quote a value with a comma."
                self.faults.append(Fault(key.line, f"{quoted(key.value)} has no value", fix))
            elif key.value in own:
                cause = f"{quoted(key.value)} is already set on line {own[key.value].line}"
                self.faults.append(Fault(key.line, cause, "Keep one of the two."))
            else:
                own[str(key.value)] = Item(key.line, item.value, item.is_list)
        return self._merged(own.pop("<<")) | own if "<<" in own else own

    def _merged(self, merge: Item) -> dict[str | int, Item]:
        merged: dict[str | int, Item] = {}
        for source in merge.children.values() if merge.is_list else [merge]:
            if source.is_list or isinstance(source.value, str):
                raise Fault(merge.line, "`<<` merges only mappings", "Write `<<: *anchor`.")
            merged = source.value | merged
        return merged
