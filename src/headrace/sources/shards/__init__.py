"""WebDataset shards: tar archives whose files share a name for each sample."""
