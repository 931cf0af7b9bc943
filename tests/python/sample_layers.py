"""Python layers for the tests' nets."""

import itertools
import multiprocessing
import os
import random
import sys
import time

import caffe
import numpy as np


def python_layer(kind, bottoms="", tops="", param_str="", extra="", name=None):
    blobs = [f'bottom: "{blob}"' for blob in bottoms.split()]
    blobs += [f'top: "{blob}"' for blob in tops.split()]
    return (
        f'layer {{ name: "{name or kind}" type: "Python" {" ".join(blobs)} {extra}\n'
        f'  python_param {{ module: "sample_layers" layer: "{kind}" '
        f'param_str: "{param_str}" }} }}\n'
    )


def record(index):
    """Two samples of three numbers, and their targets."""
    x = np.sin(np.arange(6) + 7.0 * index).reshape(2, 3)
    return x, x @ [[1], [-2], [0.5]] + 0.25


class Records(caffe.Layer):
    """Its param_str chooses the order of the records."""

    def setup(self, bottom, top):
        self.count = 0
        if self.param_str == "seeded":
            random.seed(7)

    def reshape(self, bottom, top):
        top[0].reshape(2, 3)
        top[1].reshape(2, 1)

    def forward(self, bottom, top):
        if self.param_str == "by rank":
            index = self.count * self.ranks + self.rank
        elif self.param_str == "seeded":
            index = random.randrange(10**6)
        elif self.param_str == "own generator":
            index = np.random.RandomState(self.count).randint(10**6)
        else:
            index = self.count
        self.count += 1
        top[0].data[...], top[1].data[...] = record(index)


class Gain(caffe.Layer):
    """Multiplies by a factor that it learns. It may work in place."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.factor = self.blobs[0]
        self.factor.data[0] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.x = bottom[0].data.copy()
        top[0].data[...] = self.factor.data[0] * self.x

    def backward(self, top, propagate_down, bottom):
        self.propagate_down = propagate_down
        self.factor.diff[0] += (top[0].diff * self.x).sum()
        bottom[0].diff[...] = self.factor.data[0] * top[0].diff


class Squares(caffe.Layer):
    """EuclideanLoss."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.error = bottom[0].data - bottom[1].data
        top[0].data[0] = (self.error**2).sum() / bottom[0].num / 2

    def backward(self, top, propagate_down, bottom):
        assert propagate_down == [True, False]
        bottom[0].diff[...] = top[0].diff[0] * self.error / bottom[0].num


class Positives(caffe.Layer):
    """Keeps the positive values, however many they are."""

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.kept = bottom[0].data > 0
        top[0].reshape(self.kept.sum())
        top[0].data[...] = bottom[0].data[self.kept]

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 0
        bottom[0].diff[self.kept] = top[0].diff


class Scribbler(caffe.Layer):
    """Clips its bottom, and counts its calls in a parameter."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)

    def forward(self, bottom, top):
        bottom[0].data[...] = bottom[0].data.clip(0, 1)
        self.blobs[0].data[0] += 1


class Counter(Gain):
    """Updates its parameter itself, as a centre loss does."""

    def backward(self, top, propagate_down, bottom):
        self.factor.data[0] += 1


class Product(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * bottom[1].data ** 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff * bottom[1].data ** 2
        bottom[1].diff[...] = top[0].diff * 2 * bottom[0].data * bottom[1].data


def prefetch(queue):
    for index in itertools.count():
        queue.put(record(index))


class Prefetcher(Records):
    """Its worker never ends, and is started in the way that its param_str names."""

    def setup(self, bottom, top):
        context = multiprocessing.get_context(self.param_str)
        self.queue = context.Queue(2)
        context.Process(target=prefetch, args=(self.queue,)).start()

    def forward(self, bottom, top):
        top[0].data[...], top[1].data[...] = self.queue.get(timeout=120)


class Placeholder(caffe.Layer):
    def setup(self, bottom, top):
        top[0].reshape(2)
        top[0].data[...] = 5

    def forward(self, bottom, top):
        pass


class Trouble(Gain):
    """Does what its param_str says in its third call, on the last rank."""

    def setup(self, bottom, top):
        self.trouble, self.param_str, self.calls = self.param_str, "1", 0
        super().setup(bottom, top)

    def forward(self, bottom, top):
        self.calls += 1
        if self.calls == 3 and caffe.rank() == caffe.ranks() - 1:
            getattr(self, self.trouble)()
        super().forward(bottom, top)

    def fail(self):
        raise LookupError("no such record")

    def crash(self):
        os.abort()

    def stall(self):
        with open("stalled", "w") as file:
            file.write(f"{os.getpid()}\n")
        time.sleep(600)

    def tell(self):
        print("prefix", sys.prefix)
