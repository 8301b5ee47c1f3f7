"""What the stage of `.cache` does: finds entries, checks them, and makes those that it lacks."""
