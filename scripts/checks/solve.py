"""Stands in for `caffe train` in train_lenet.sh, and trains from Python."""

import argparse

import caffe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--solver", required=True)
parser.add_argument("--set", default="")
flags = parser.parse_args()
caffe.get_solver(flags.solver, set=flags.set).solve()
