"""HAMMER and hammer-small as a base detector."""
