"""Running the gates on a candidate."""
