"""Another name for `doppio.classifier`."""

import sys

from doppio import classifier as _module
from doppio.classifier import *  # noqa: F403  (For type checkers.)

sys.modules[__name__] = _module
