"""What `headrace check` does: finds the faults in a data set before training does."""
