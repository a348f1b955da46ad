"""What the operator reads. Views only read the store, so they work with the daemon down."""
