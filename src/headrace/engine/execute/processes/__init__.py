"""The process executor: each worker thread stands for one child process."""
