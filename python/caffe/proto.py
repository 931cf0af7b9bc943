"""Another name for `doppio.proto`."""

import sys

from doppio import proto as _module
from doppio.proto import caffe_pb2 as caffe_pb2

sys.modules[__name__] = _module
# Otherwise Python would run that file a second time, and make a second set of classes.
sys.modules[f"{__name__}.caffe_pb2"] = caffe_pb2
