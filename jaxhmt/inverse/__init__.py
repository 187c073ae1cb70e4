"""Linear inverse problems, solved with the denoiser as the prior."""
