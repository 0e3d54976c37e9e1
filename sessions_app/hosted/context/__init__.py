"""Fitting what a model must know into what it can read."""
