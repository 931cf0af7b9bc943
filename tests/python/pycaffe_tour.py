"""Goes through pycaffe's core calls and prints what they give. It also runs on Python 3.6."""

import doppio as caffe
import numpy as np

BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "gain" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 3 } }
"""
FILES = {
    "train.prototxt": """
layer { name: "data" type: "MemoryData" top: "data" top: "label"
  memory_data_param { batch_size: 4 channels: 2 height: 6 width: 6 } }"""
    + BODY
    + 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }',
    "deploy.prototxt": """force_backward: true
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 2, 6, 6] } } }"""
    + BODY
    + 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }',
    "solver.prototxt": """net: "train.prototxt" base_lr: 0.05 momentum: 0.9 weight_decay: 0.01
lr_policy: "fixed" max_iter: 12 test_iter: 2 test_interval: 4
snapshot_prefix: "tour" solver_mode: CPU""",
}


def show(name, array):
    """Its shape, and sums that notice a value in the wrong place."""
    values = np.asarray(array, np.float64).ravel()
    sums = [np.abs(values).mean(), values.dot(np.cos(np.arange(values.size))), values[-1]]
    print(name, np.shape(array), *["%.4f" % (round(value, 4) + 0.0) for value in sums])  # noqa: UP031


def show_net(title, net, diffs=False):
    for name, blob in net.blobs.items():
        show(f"{title} {name}", blob.diff if diffs else blob.data)
    for name, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            show(f"{title} {name}[{index}]", blob.diff if diffs else blob.data)


for path, text in FILES.items():
    with open(path, "w") as file:
        file.write(text)
random = np.random.RandomState(0)
images = random.randn(12, 2, 6, 6).astype(np.float32)
labels = random.randint(0, 3, 12).astype(np.float32)

caffe.set_mode_cpu()
solver = caffe.get_solver("solver.prototxt")
solver.net.set_input_arrays(images, labels)
solver.test_nets[0].set_input_arrays(images[:8], labels[:8])
for name in ("conv", "fc"):
    weights = solver.net.params[name][0].data
    weights[...] = 0.3 * random.randn(*weights.shape)
print([layer.type for layer in solver.net.layers], solver.net.outputs)

for _ in range(3):
    solver.step(1)
    show(f"loss {solver.iter}", solver.net.blobs["loss"].data)
solver.step(2)
show_net("stepped", solver.net)
show("held", weights)
show("update", solver.net.params["fc"][0].diff)
show("tested", solver.test_nets[0].blobs["fc"].data)
show("test", solver.test_nets[0].forward()["loss"])

solver.net.clear_param_diffs()
show("by hand", solver.net.forward()["loss"])
solver.net.backward()
show("by hand pool", solver.net.blobs["pool"].diff)
for blob in solver.net.params["fc"]:
    show("by hand fc", blob.diff)
    blob.data[...] -= 0.1 * blob.diff
solver.solve()
print("iterations", solver.iter)
solver.net.save("saved.caffemodel")

net = caffe.Net("deploy.prototxt", caffe.TEST, weights="saved.caffemodel")
print(net.inputs, net.outputs, list(net.blobs), list(net.params))
net.blobs["data"].data[...] = images[0]
show("prob", net.forward()["prob"])
net.blobs["data"].reshape(5, 2, 6, 6)
net.reshape()
print([blob.data.shape for blob in net.blobs.values()], net.blobs["conv"].channels)
show("pool", net.forward(data=images[:5], blobs=["pool"])["pool"])
show_net("forward", net)
show("saliency", net.backward(prob=random.randn(5, 3).astype(np.float32))["data"])
show_net("backward", net, diffs=True)
net.blobs["fc"].diff[...] = 1
net.backward(start="fc")
show("from fc", net.blobs["data"].diff)
show("accumulated", net.params["conv"][0].diff)

net.params["fc"][1].data[0] += 2
show("edited", net.forward()["prob"])
show("up to pool", net.forward(end="pool")["pool"])
net.copy_from("tour_iter_12.caffemodel")
show("copied", net.params["fc"][1].data)
show("all", net.forward_all(data=images)["prob"])
