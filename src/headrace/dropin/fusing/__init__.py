"""`fuse=True`: the transforms inside a user's dataset, on the native path."""
