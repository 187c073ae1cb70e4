"""Helpers that know nothing of wavelets or models."""
