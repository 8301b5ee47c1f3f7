"""The sequential part of a stream."""
