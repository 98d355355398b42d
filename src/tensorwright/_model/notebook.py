"""A model's signature as an HTML table."""

from tensorwright._base.errors import listing
from tensorwright._tensor import Field, Signature


def signature_table(signature: Signature) -> str:
    """One row for each input and output."""
    rows = [_row("th", "", "Name", "Type", "Shape", "Notes")]
    for side, fields in (("input", signature.inputs), ("output", signature.outputs)):
        rows += [_row("td", side, field.name, *_described(field)) for field in fields.values()]
    return f"<table>\n{''.join(rows)}</table>"


def _described(field: Field) -> tuple[str, str, str]:
    shape = "any" if field.shape.rank is None else str(field.shape)
    notes = "optional" if field.optional else ""
    if field.labels:
        notes = f"labels {listing(field.labels)}"
    return str(field._container or field.dtype), shape, notes


def _row(tag: str, *cells: str) -> str:
    from html import escape

    tagged = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{''.join(tagged)}</tr>\n"
