"""Whether a candidate gives the results of the reference model."""
