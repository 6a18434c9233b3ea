"""What an analysis or a companion method returns: named tables, and a few sentences on them."""

import dataclasses
import html
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

_SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """Each field that is a DataFrame is written as `<field>.tsv`."""

    title: ClassVar[str]
    unshown: ClassVar[tuple[str, ...]] = ()  #: the tables that are data, and too long to read
    provenance: dict[str, Any] = field(kw_only=True)

    def tables(self) -> dict[str, pd.DataFrame]:
        """With any named index as their first column."""
        fields = {own.name: getattr(self, own.name) for own in dataclasses.fields(self)}
        return {
            name: own.reset_index(allow_duplicates=True) if own.index.name else own
            for name, own in fields.items()
            if isinstance(own, pd.DataFrame)
        }

    def summary(self) -> pd.DataFrame:
        """The table to read first."""
        return next(iter(self.tables().values()))

    def remarks(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        table = self.summary().head(_SHOWN)
        shown = table.to_string(index=False, float_format="{:.3g}".format, max_colwidth=45)
        return "\n".join([shown] * bool(len(table)) + self.remarks())

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html.escape(line)}</p>" for line in self.remarks())
        table = self.summary().head(_SHOWN).to_html(index=False, float_format="{:.3g}".format)
        return f"{table}{remarks}"


def discoveries(table: pd.DataFrame, what: str) -> str:
    """A sentence on how many of a table's tests pass."""
    passed, tested = (table["Q"] <= 0.05).sum(), table["Q"].notna().sum()
    return f"{passed:,} of {tested:,} {what} have a false discovery rate (Q) of 5% or less."
