"""The paper's experiments, comparisons with other libraries, and the benchmark."""
