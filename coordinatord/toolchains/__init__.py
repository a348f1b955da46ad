"""What is known about each language and package manager."""
