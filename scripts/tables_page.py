"""Rewrites the end of docs/tables.md from the descriptions in the tables' schemas."""

from pathlib import Path

import pyarrow as pa

from clintopics.schemas.tables import AUDIT, TABLES

PAGE = Path(__file__).parents[1] / "docs/tables.md"
HEADING = "## The tables\n"
TYPE_NAMES = {"double": "float64", "date32[day]": "date"}


def type_name(kind: pa.DataType) -> str:
    """Returns a type as the manual names it."""
    if pa.types.is_list(kind):
        return f"list of {type_name(kind.value_type)}"
    return TYPE_NAMES.get(str(kind), str(kind))


def section(name: str, schema: pa.Schema) -> str:
    """Returns one table's heading, description and columns. `run_id` is explained only once."""
    lines = [f"### `{name}`", "", schema.metadata[b"description"].decode(), ""]
    lines += ["| Column | Type | Meaning |", "|---|---|---|"]
    for column in schema:
        if column.name != "run_id":
            kind = type_name(column.type) + (" or null" if column.nullable else "")
            lines.append(
                f"| `{column.name}` | {kind} | {column.metadata[b'description'].decode()} |"
            )
    return "\n".join(lines) + "\n"


def reference() -> str:
    """Returns the part of the page that is generated."""
    schemas = TABLES | {"audit": AUDIT}
    return "\n".join([HEADING, *(section(name, schema) for name, schema in schemas.items())])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADING)[0] + reference(), "utf-8")
