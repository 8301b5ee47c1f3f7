"""From what the ops decided to the result's pixels."""
