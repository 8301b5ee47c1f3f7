"""Parquet files as a stream of rows. Only `parquet.py` is imported before pyarrow is needed."""
