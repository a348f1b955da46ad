"""What the tests and benchmarks share: scratch repositories, scripted models and clients."""
