"""Another name for `doppio.detector`."""

import sys

from doppio import detector as _module
from doppio.detector import *  # noqa: F403  (For type checkers.)

sys.modules[__name__] = _module
