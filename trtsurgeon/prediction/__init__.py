"""The loop of `predict`: from frames to results, and the files that it writes of them."""
