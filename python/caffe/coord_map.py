"""Another name for `doppio.coord_map`."""

import sys

from doppio import coord_map as _module
from doppio.coord_map import *  # noqa: F403  (For type checkers.)

sys.modules[__name__] = _module
