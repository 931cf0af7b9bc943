"""Another name for `doppio.draw`."""

import sys

from doppio import draw as _module
from doppio.draw import *  # noqa: F403  (For type checkers.)

sys.modules[__name__] = _module
