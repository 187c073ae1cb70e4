"""Random clean signals, images and volumes, on which the shipped models are trained."""
