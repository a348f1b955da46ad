"""Every rule on what may land."""
