"""caffe.draw, judged by the pictures that Graphviz makes."""

import os
from unittest import mock
from xml.etree import ElementTree

from caffe import draw
from caffe.proto import caffe_pb2 as pb
from google.protobuf import text_format
from workspace import NET, Workspace


def parse(text):
    return text_format.Parse(text, pb.NetParameter())


def picture(net, rankdir="TB", **options):
    """The text in each node, and each edge as the texts of its ends and its own."""
    groups = ElementTree.fromstring(draw.draw_net(net, rankdir, "svg", **options)).findall(
        ".//{*}g"
    )

    def texts(kind):
        return [
            (group.findtext("{*}title"), "\n".join(t.text for t in group.findall("{*}text")))
            for group in groups
            if group.get("class") == kind
        ]

    nodes = dict(texts("node"))
    edges = [(*(nodes[end] for end in ends.split("->")), text) for ends, text in texts("edge")]
    return [*nodes.values()], edges


class Drawing(Workspace):
    net = parse(NET.replace("TRANSFORM", ""))

    def test_layers_blobs_and_edges(self):
        nodes, edges = picture(self.net, display_lrm=True)
        conv = "conv (Convolution) kernel size: 3 stride: 1 pad: 0 lr mult: 1.0, 1.0"
        self.assertEqual((len(nodes), len(edges)), (8 + 6, 18))
        for edge in [("data (Data)", "label", "Batch 4"), ("data", conv, ""), (conv, "conv", "4")]:
            self.assertIn(edge, edges)
        self.assertIn("relu\n(ReLU)", picture(self.net, "LR")[0])

    def test_a_phase_leaves_layers_out(self):
        net = parse("""layer { name: "a" include { phase: TEST } }
            layer { name: "b" exclude { phase: TEST } }
            layer { name: "c" include { stage: "s" } }""")
        self.assertEqual(picture(net, phase=pb.TRAIN)[0], ["b ()", "c ()"])
        self.assertEqual(picture(net, phase=pb.TEST)[0], ["a ()", "c ()"])

    def test_old_layers_and_oblong_windows(self):
        net = parse("""layers { name: "p" type: POOLING top: "x"
            pooling_param { pool: AVE kernel_h: 2 kernel_w: 3 } }""")
        label = "p (Pooling AVE) kernel size: 2x3 stride: 1 pad: 0"
        self.assertEqual(picture(net)[1], [(label, "x", "")])

    def test_names_stay_text(self):
        for name in ['a" [x="y', "<b>x</b>", "{a|b}", "a:b", "node", "\\N\\", "&lt;", "é/1-2"]:
            with self.subTest(name):
                net = pb.NetParameter(
                    name=name, layer=[{"name": name, "type": name, "top": [name]}]
                )
                self.assertEqual(picture(net)[1], [(f"{name} ({name})", name, "")])

    def test_files(self):
        for name, start in [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.raw", b"digraph")]:
            draw.draw_net_to_file(self.net, self.folder / name)
            self.assertEqual((self.folder / name).read_bytes()[: len(start)], start)

    def test_a_failure_is_named_and_spoils_no_file(self):
        self.write("a.svg", "old")
        with (
            mock.patch.dict(os.environ, PATH=str(self.folder)),
            self.assertRaisesRegex(FileNotFoundError, "install Graphviz"),
        ):
            draw.draw_net_to_file(self.net, self.folder / "a.svg")
        self.assertEqual(self.read("a.svg"), "old")
        with self.assertRaisesRegex(RuntimeError, 'as "nope"'):
            draw.draw_net(self.net, "LR", "nope")
        with self.assertRaisesRegex(ValueError, "extension"):
            draw.draw_net_to_file(self.net, self.folder / "a")
        with self.assertRaisesRegex(ValueError, "rankdir"):
            draw.get_pydot_graph(self.net, "up")
