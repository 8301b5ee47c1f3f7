"""The rows of a Hugging Face `Dataset`, with their images and audio undecoded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.adapters.layout import Layout, undecoded
from headrace.core.protocols import Source

# In these a row is a table, and no record.
TABLE_FORMATS = "arrow", "pandas", "polars"


def rows_of_dataset(dataset: Any) -> Any:
    """Where the user's own code makes the rows, they stay as it makes them."""
    import datasets
    from datasets.features.features import require_decoding

    form = dataset.format
    if form["type"] in ("custom", *TABLE_FORMATS) or any(
        getattr(type(dataset), name) is not getattr(datasets.Dataset, name)
        for name in ("__getitem__", "_getitem")
    ):
        return dataset
    shown = [name for name in dataset.column_names if form["output_all_columns"] or name in form["columns"]]
    plain = dataset.with_format(None).select_columns(shown)
    layout = Layout(plain.features)
    rows = undecoded(plain, layout.media)
    if form["type"]:  # NumPy's strings would drop a file's last zeros
        formatted = [name for name in form["columns"] if name not in layout.media]
        rows = rows.with_format(form["type"], formatted, output_all_columns=True, **form["format_kwargs"])
    decodes = any(map(require_decoding, rows.features.values()))
    return (DatasetRows if decodes else DatasetRecords)(rows, layout)


class DatasetRows:
    """`datasets` decodes some of their columns, such as videos, so they are read as the user's data are."""

    def __init__(self, dataset: Any, layout: Layout) -> None:
        self._dataset, self._layout, self.classes = dataset, layout, layout.classes

    @property
    def has_class_names(self) -> bool:
        return bool(self.classes)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._layout.record_of(self._dataset[index])


class DatasetRecords(DatasetRows, Source):
    def read_many(self, indices: Sequence[int]) -> list[Any]:
        if self._dataset.format["type"]:  # its rows would be views of one array
            return super().read_many(indices)
        return list(map(self._layout.record_of, self._dataset.__getitems__(list(indices))))

    def describe_record(self, index: int) -> str:
        return f"of a Dataset whose {changes}" if (changes := self._layout.changes()) else ""
