"""Fit the scene head. `fit.fit_head` runs the stages in order."""
