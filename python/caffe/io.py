"""Another name for `doppio.io`."""

import sys

from doppio import io as _module
from doppio.io import *  # noqa: F403  (For type checkers.)

sys.modules[__name__] = _module
