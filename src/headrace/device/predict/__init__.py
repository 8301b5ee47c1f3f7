"""What a step will need."""
