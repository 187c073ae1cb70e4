"""Denoising: `api` splits the input into tiles, `pipeline` whitens each, and `estimators` runs the models."""
