"""The daemon that alone hands out numbers, appends to the work log and pushes."""
