from functools import partial

import trtsurgeon

# Builders take turns on the GPU to time their kernels, which is most of what these tests cost.
build = partial(trtsurgeon.build, optimization_level=0)
