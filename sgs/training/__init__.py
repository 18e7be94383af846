"""HAMMER's trainer, and fitting the scene head."""
