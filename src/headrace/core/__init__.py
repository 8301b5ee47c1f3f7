"""What every layer shares: samples, their sizes, their randomness and their errors."""
