"""Training a `Prior` on clean examples, through the sweep, to minimize the denoising error."""
