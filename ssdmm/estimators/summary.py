"""A description that prints as text and shows as HTML."""

from dataclasses import dataclass
from html import escape

import pandas as pd


@dataclass(repr=False)
class Summary:
    """A title, then paragraphs and tables. It prints as text and shows as HTML in a notebook."""

    title: str
    blocks: list["str | pd.DataFrame | Summary"]

    def __repr__(self) -> str:
        pieces = [b.to_string() if isinstance(b, pd.DataFrame) else str(b) for b in self.blocks]
        return "\n\n".join([self.title, *pieces])

    def _repr_html_(self) -> str:
        pieces = [f"<p><strong>{escape(self.title)}</strong></p>"]
        for block in self.blocks:
            if isinstance(block, str):
                pieces.append(f"<p>{escape(block)}</p>")
            elif isinstance(block, Summary):
                pieces.append(block._repr_html_())
            else:
                pieces.append(block.to_html(escape=True))
        return f"<div>{''.join(pieces)}</div>"
