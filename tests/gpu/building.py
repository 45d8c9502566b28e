import os
from functools import partial

import trtsurgeon

# Builders take turns on the GPU to time their kernels, so these two decide how long the tests take.
build = partial(
    trtsurgeon.build,
    plan="tensorrt",  # tests of the chain ask for it
    optimization_level=1,
    timing_cache=os.environ.get("TRTSURGEON_TEST_TIMING_CACHE"),
)
