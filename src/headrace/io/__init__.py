"""Files by path or by URL."""
