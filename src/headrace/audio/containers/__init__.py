"""Where a file's audio really lies. libsndfile stops wherever the first header says that it ends."""
