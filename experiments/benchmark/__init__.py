"""Run time and memory of jaxhmt, with baselines measured in the same run."""
