"""HAMMER: its networks, preprocessing, checkpoints and losses."""
