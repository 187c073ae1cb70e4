"""Trains the priors that the package ships."""
