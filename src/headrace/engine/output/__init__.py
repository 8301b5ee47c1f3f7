"""From a finished batch to what the training loop gets."""
