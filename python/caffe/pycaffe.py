"""Another name for `caffe`, since scripts import its classes from pycaffe's inner modules."""

import sys

import caffe

sys.modules[__name__] = caffe
