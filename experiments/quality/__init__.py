"""Errors of `denoise` and of other denoisers on the same noisy inputs."""
