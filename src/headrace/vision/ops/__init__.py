"""The ops that `Load` takes."""
