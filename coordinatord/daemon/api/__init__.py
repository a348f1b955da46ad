"""The operations that the socket offers. Each is a function whose signature is its schema."""
