"""A run's evaluation, predictions, summary and files."""
