"""Many real agents and a daemon under every kind of abuse, then an independent audit."""
