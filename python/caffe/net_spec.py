"""Another name for `doppio.net_spec`."""

import sys

from doppio import net_spec as _module
from doppio.net_spec import *  # noqa: F403  (For type checkers.)

sys.modules[__name__] = _module
