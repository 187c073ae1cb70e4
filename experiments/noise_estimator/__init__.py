"""Trains the shipped noise estimators on simulated signals and noise."""
