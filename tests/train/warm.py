"""Importing this loads the libraries and the compiled kernels, for forked children to inherit."""

import switchflow as sf
import tests.train.children
from tests.train.curved import curved

sf.fit(curved(2000), ["y", "kind"], effort=0.01)
del tests
