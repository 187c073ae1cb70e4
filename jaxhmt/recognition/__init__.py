"""Classification, detection and segmentation: the tasks that learn from examples."""
