from provision.cli.options import Context, Json, with_context
from provision.cli.output import show_json


@with_context
def schema(context: Context, as_json: Json = True) -> None:
    """Print the inventory's JSON Schema, for an editor to check and complete it."""
    from provision.workflows.schema import schema

    show_json(schema())
