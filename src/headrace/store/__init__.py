"""What is kept on disk between epochs and runs."""
