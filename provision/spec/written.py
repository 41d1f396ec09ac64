"""How a kind of value may be written, which neither its type nor its check can tell an editor."""

from dataclasses import dataclass

TEXT = ("string", "number", "boolean")  # an editor sees `22` and `no` as other than strings
TRUTH = "true|false|yes|no|on|off"


@dataclass(frozen=True)
class Written:
    """Stands in a kind's `Annotated`, where pydantic passes it over. The last one holds."""

    types: tuple[str, ...]  # JSON's
    pattern: str | None = None  # searched for in a string
    words: str | None = None  # or a pattern of the whole string, in any case
    minimum: int | None = None
    maximum: int | None = None
    examples: tuple[str, ...] = ()
