"""caffe init. Its only server is one on this machine's loopback."""

import contextlib
import http.server
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import time

import numpy as np
import onnx
import onnxruntime
from onnx_models import classifier, model_of, safetensors_of, tensors_of
from workspace import BUILD, CLASSES, ENVIRONMENT, MODEL, MPIRUN, NET, Workspace

INIT = "caffe init photos --from=small.onnx --output=job"
BRIEFLY = "--set='max_epochs: 2'"


class Hub(http.server.BaseHTTPRequestHandler):
    """The first part of the path says how to fail."""

    def do_GET(self):
        self.server.paths.append(self.path)
        fault = self.path.split("/")[1]
        self.send_response(404 if fault == "missing" else 200)
        if fault == "short":
            self.send_header("Content-Length", "46807446")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"<html>Please log in</html>")
            while fault == "endless":
                self.wfile.write(bytes(1 << 20))

    def log_message(self, *_):
        pass


class Init(Workspace):
    def setUp(self):
        super().setUp()
        onnx.save(classifier(), self.folder / "small.onnx")

    def draw(self, root="photos", counts=(10, 10, 10), shape=(3, 36, 36), classes=CLASSES):
        random = np.random.default_rng(1)
        for name, count in zip(classes, counts, strict=True):
            (self.folder / root / name).mkdir(parents=True)
            for number in range(count):
                self.write_image(f"{root}/{name}/{number}.ppm", random.integers(0, 256, shape))

    def init(self, command=INIT):
        shutil.rmtree(self.folder / "job", ignore_errors=True)
        log = self.run_program(command).stderr
        self.run_program("caffe check --solver=job/solver.prototxt")
        return log

    def stored(self, store):
        content = (self.folder / "job" / store / "data.mdb").read_bytes()
        return set(re.findall(rb"\d{8}_(\w+/\d+)\.ppm", content))

    def test_holds_out_a_fifth_of_each_class(self):
        self.draw(counts=(20, 4, 1), classes=("bus", "car", "train"))
        self.write("photos/bus/notes.txt", "no image")
        log = self.init()
        self.assertIn("Skipped bus/notes.txt", log)
        self.assertIn("The classes are bus, car, train", log)
        self.assertRegex(log, "no image to validate on.*: train\n")
        train, held = self.stored("train_lmdb"), self.stored("val_lmdb")
        self.assertEqual((len(train | held), train & held), (25, set()))
        self.assertEqual(
            [sum(name.startswith(c) for name in held) for c in (b"car", b"train")], [1, 0]
        )
        self.assertEqual(len(held), 5)
        self.init()
        self.assertEqual(self.stored("val_lmdb"), held)

    def test_holds_out_only_images(self):
        self.draw(counts=(10, 2, 1))
        for name in CLASSES:
            for number in range(10):
                self.write(f"photos/{name}/{number}.xml", "<annotation></annotation>")
        for number in range(4):
            self.write(f"photos/fox/cut{number}.ppm", "P6 36 36 255\n")
        self.assertIn("10 images to train on and 3 to validate", self.init())

    def test_knows_the_usual_names_of_a_sets_parts(self):
        for train, validation in (("Train", "Val"), ("training", "validation"), ("TRAIN", "valid")):
            self.draw(f"photos/{train}", counts=(3, 3, 3))
            self.draw(f"photos/{validation}", counts=(2, 2, 2))
            self.assertIn("3 classes, with 9 images to train on and 6 to validate", self.init())
            shutil.rmtree(self.folder / "photos")

    def test_does_not_take_other_parts_for_classes(self):
        for parts in (("seg_train", "seg_test"), ("a/a", "b/b")):
            for part in parts:
                self.draw(f"photos/{part}", counts=(2, 2, 2))
                self.write(f"photos/{part}/README", "This is no image.")
            self.assert_refused(INIT, "look like parts of a set", 'a folder "cat"')
            shutil.rmtree(self.folder / "photos")
        for name in ("bus", "car"):
            self.draw(f"photos/train/{name}", counts=(2, 2), classes=("day", "night"))
        self.assertIn("The classes are bus, car", self.init())

    def test_a_first_job_gets_no_warning(self):
        self.draw()
        self.write_image("photos/cat/wide.ppm", np.zeros((3, 36, 50)))
        log = self.init()
        log += self.run_program(f"caffe train --solver=job/solver.prototxt {BRIEFLY}").stderr
        self.assertNotRegex(log, r"(?m)^W\d{4}")

    def test_an_interrupt_leaves_nothing(self):
        self.draw(counts=(2, 2, 2), shape=(3, 900, 900))
        for number in range(3000):
            (self.folder / f"photos/cat/link{number}.ppm").symlink_to("0.ppm")
        with subprocess.Popen(
            shlex.split(INIT), cwd=self.folder, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
        ) as process:
            while process.poll() is None and not list(self.folder.glob("job/*.partial-*")):
                time.sleep(0.005)
            process.send_signal(signal.SIGINT)
            self.assertIn("interrupted", process.communicate()[1])
        self.assertEqual((process.returncode, list(self.folder.glob("job*"))), (1, []))

    def test_does_not_normalise_twice(self):
        self.draw()
        rest = "c = Conv(b, v) d = GlobalAveragePool(c) e = Flatten(d) y = Gemm(e, w)"
        for start, operand in (("Sub", (1, 3, 1, 1)), ("Div", (1, 3, 1, 1)), ("Sub", 0.5)):
            body = f"b = {start}(x, m) {rest}"
            model = model_of(body, "N, 3, 8, 8", m=operand, v=(4, 3, 3, 3), w=(4, 9))
            onnx.save(model, self.folder / "small.onnx")
            self.assert_refused(f"{INIT}2", "does not say how", "--mean=0 --scale=0.00392157")
            self.init(f"{INIT} --mean=0 --scale=0.00392157")
            self.assertIn("RGB  mean_value: [0, 0, 0]  scale: ", self.read("job/net.prototxt"))

    def test_keeps_stochastic_depth(self):
        self.draw()
        self.make_store([(3, 8, 8)] * 4)
        layers = """layer { name: "skip" type: "StochasticDepth" bottom: "conv" top: "conv" }
            layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv"
              include { phase: TRAIN } }
            layer { name: "fc\""""
        self.write_job(NET.replace('layer { name: "fc"', layers))
        self.train()
        log = self.init(f"caffe init photos --output=job {MODEL.replace('--model', '--from')}")
        self.assertRegex(self.read("job/net.prototxt"), r'"skip"\s+type: "StochasticDepth"')
        self.assertRegex(log, "The job lacks these layers.*: drop\n")

    def test_takes_a_validation_set_as_it_is(self):
        self.draw("photos/train")
        self.draw("photos/test")
        self.assertIn("24 images to train on and 6 to validate", self.init())
        self.draw("photos/val", counts=(2, 3), classes=("cat", "fox"))
        self.assertIn("3 classes, with 30 images to train on and 5 to validate", self.init())

    def test_the_job_starts_from_the_models_features_and_runs_from_any_folder(self):
        self.draw(counts=(5, 5, 5))
        job = 'it\'s "my" jöb'
        self.run_program(f"caffe init photos --from=small.onnx --output={shlex.quote(job)}")
        (self.folder / "job").symlink_to(job)
        self.run_program(
            "extract_features job/start.caffemodel job/net.prototxt x,d x.npy,d.npy all npy"
        )
        x = np.load(self.folder / "x.npy")
        model = classifier()
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info("d"))
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(["d"], {"x": x})[0]
        self.assert_close(np.load(self.folder / "d.npy"), expected)
        pixels = x * np.reshape([58.395, 57.12, 57.375], (3, 1, 1)) + np.reshape(
            [123.675, 116.28, 103.53], (3, 1, 1)
        )
        files = [
            np.frombuffer(path.read_bytes()[-36 * 36 * 3 :], np.uint8)
            for path in self.folder.glob("photos/*/*")
        ]
        centres = [each.reshape(36, 36, 3)[2:-2, 2:-2].transpose(2, 0, 1) for each in files]
        self.assertLess(min(np.abs(pixels[0] - centre).max() for centre in centres), 1e-3)

        (self.folder / "elsewhere").mkdir()
        self.write("elsewhere/net.prototxt", "not this one")
        self.run_program(
            f"env -C elsewhere {MPIRUN} caffe train --solver=../job/solver.prototxt {BRIEFLY}"
        )
        self.assertTrue((self.folder / "job/snapshots/model_best.caffemodel").exists())

    def test_fits_the_size_to_the_images_and_the_model(self):
        self.draw(counts=(2, 2, 2))
        onnx.save(classifier(side=224), self.folder / "small.onnx")
        self.assertIn("at 128x128", self.init())
        self.assertIn("at 48x48", self.init(f"{INIT} --size=48"))
        shutil.rmtree(self.folder / "photos")
        self.draw(counts=(2, 2, 2), shape=(3, 300, 600))
        self.assertIn("at 224x224", self.init())
        self.assertIn("at 28x28", self.init(f"{INIT} --size=28"))
        self.assertLess((self.folder / "job/train_lmdb/data.mdb").stat().st_size, 300 * 600)
        dense = model_of(
            "a = Flatten(x) b = Gemm(a, v) c = Relu(b) y = Gemm(c, w)",
            "N, 3, 8, 8",
            v=(192, 4),
            w=(4, 9),
        )
        onnx.save(dense, self.folder / "small.onnx")
        self.assertIn("at 8x8", self.init())
        self.assert_refused(f"{INIT}2 --size=16", "--size", "does not fit")

    def test_replaces_a_convolutional_classifier_or_adds_one(self):
        self.draw()
        trunk = "a = Conv(x, v) b, rest = Split<axis = 1, num_outputs = 2>(a) c = Tanh(b)"
        for body, told in (
            (
                f"{trunk} d = Conv(c, w) e = Relu(d) y = GlobalAveragePool(e)",
                "the place of layer d",
            ),
            (
                f"{trunk} d = Conv(c, w) e = GlobalAveragePool(d) y = LogSoftmax<axis = 1>(e)",
                "the place of layer d",
            ),
            (f"{trunk} y = Neg(c)", "added after blob y"),
        ):
            onnx.save(
                model_of(body, "N, 3, 8, 8", v=(8, 3, 3, 3), w=(9, 4, 1, 1)),
                self.folder / "small.onnx",
            )
            self.assertIn(told, self.init())
            self.assertIn('name: "features" type: "Pooling"', self.read("job/net.prototxt"))
            log = self.run_program(f"caffe train --solver=job/solver.prototxt {BRIEFLY}").stderr
            self.assertEqual(set(re.findall(r"net output #\d+: (\w+)", log)), {"accuracy", "loss"})

    def test_starts_from_a_caffe_net_as_it_prepared_its_images(self):
        self.draw()
        self.make_store([(3, 8, 8)] * 4)
        self.write_job(transform="scale: 0.01 mean_value: [100, 110, 120]")
        self.train()
        start = "caffe init photos --output=job --from"
        self.init(f"{start}=net.prototxt --weights=run_iter_3.caffemodel")
        self.assertIn(
            "channel_order: BGR  mean_value: [100, 110, 120]  scale: 0.01",
            self.read("job/net.prototxt"),
        )
        self.assertIn("use_global_stats: true", self.read("job/net.prototxt"))
        for output in ("deploy.prototxt", "deploy.onnx"):
            self.run_program(f"caffe export {MODEL} --output={output}")
        self.init(f"{start}=deploy.prototxt --weights=deploy.caffemodel")
        self.assertRegex(
            self.read("job/net.prototxt"),
            r'data_preprocessed"\n  param { lr_mult: 0 } param { lr_mult: 0 }',
        )
        self.init(f"{start}=deploy.onnx --mean=0")
        shutil.rmtree(self.folder / "job")
        self.assert_refused(f"{start}=deploy.onnx", "does not say how its images are prepared")
        self.assert_refused(f"{start}=net.prototxt", "without its weights")
        self.assert_refused(f"{start}=run_iter_3.caffemodel", "looks like a .caffemodel")

    def test_lets_batch_norm_follow_a_large_set(self):
        self.draw(counts=(3100, 3100), shape=(3, 8, 8), classes=("cat", "dog"))
        self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()
        self.init(
            "caffe init photos --output=job --from=net.prototxt --weights=run_iter_3.caffemodel"
        )
        self.assertIn("moving_average_fraction: 0.9 ", self.read("job/net.prototxt"))
        self.assertNotIn("use_global_stats", self.read("job/net.prototxt"))

    def test_refuses_without_leaving_anything(self):
        self.draw()
        self.draw("one", counts=[3], classes=["cat"])
        self.draw("few", counts=(1, 1, 1))
        self.draw("gap", counts=(3, 0, 3))
        self.draw("lines", classes=("cat", "dog", "red\nfox"))
        self.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\n")
        (self.folder / "a.safetensors").write_bytes(safetensors_of(tensors_of(classifier())))
        (self.folder / "a.pth").write_bytes(b"PK\3\4" + bytes(26) + b"a/data.pkl")
        for command, cause in (
            (INIT.replace("photos", "nothing"), "cannot list the folder"),
            (INIT.replace("photos", "photos/cat"), "there is no folder in it"),
            (INIT.replace("photos", "one"), 'only the class "cat"'),
            (INIT.replace("photos", "few"), "no class has a second image"),
            (INIT.replace("photos", "gap"), "gap/dog: error: this class has no image"),
            (INIT.replace("photos", "photos gap"), '"gap" belongs to no flag'),
            (INIT.replace("small.onnx", "resnet19"), "use resnet18, resnet50"),
            (INIT.replace("small.onnx", "timm/resnet34.a1_in1k"), "use resnet18, resnet50"),
            (INIT.replace("small.onnx", "pointer.onnx"), "Git LFS pointer, not an ONNX model"),
            (INIT.replace("small.onnx", "a.safetensors"), "weights but no net"),
            (INIT.replace("small.onnx", "a.pth"), "torch.onnx.export"),
            (INIT.replace("photos", "lines"), "has a line break"),
            (f"{INIT} --mean=0.485,0.456,0.406", "give --mean=123.675,116.28,103.53"),
            (INIT.replace("job", "job,2"), 'has ","'),
            (INIT.replace("job", "photos"), "is not an empty folder"),
            (f"{INIT} --weights=small.onnx", "brings its own weights"),
            (f"{INIT} --size=0", "--size"),
        ):
            with self.subTest(command):
                self.assert_refused(command, cause)
                self.assertEqual(list(self.folder.glob("job*")), [])

    def test_explains_a_failed_download_and_keeps_nothing_of_it(self):
        self.draw()
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        closed = socket.socket()  # It is bound, so that nothing else can listen there.
        closed.bind(("127.0.0.1", 0))
        self.addCleanup(closed.close)
        hub = f"HF_ENDPOINT=http://127.0.0.1:{server.server_port}"
        cached = self.folder / "cache/doppio/models/timm/resnet18.a1_in1k/model.safetensors"
        caffe = BUILD / "tools/caffe"

        def assert_refused(variables, *parts, model="resnet18"):
            settings = f"no_proxy=* HF_HUB_OFFLINE=0 XDG_CACHE_HOME={self.folder}/cache {variables}"
            command = f"env {settings} {caffe} init photos --from={model} --output=job"
            self.assert_refused(
                command, "Apache-2.0", "cannot download", f"put it at {cached}", *parts
            )
            self.assertFalse((self.folder / "job").exists())

        assert_refused(f"HF_ENDPOINT=http://127.0.0.1:{closed.getsockname()[1]}", "is online")
        assert_refused(f"{hub}/missing", "404")
        assert_refused(f"{hub}/short", "curl has failed")
        assert_refused(f"{hub}/page", "SHA-256")
        assert_refused(f"{hub}/endless", "SHA-256")
        assert_refused(f"{hub}/page PATH=/nowhere", "cannot start curl")
        self.assertEqual(list(cached.parent.iterdir()), [])
        cached.write_bytes(b"damaged")
        assert_refused(f"{hub}/page HF_HUB_OFFLINE=1", "is damaged", "HF_HUB_OFFLINE is set")
        assert_refused(f"{hub}/page HF_HUB_OFFLINE=1", model="timm/resnet18.a1_in1k")
        self.assertEqual(len(server.paths), 4)
        self.assertRegex(
            server.paths[0], r"/timm/resnet18.a1_in1k/resolve/[0-9a-f]{40}/model.safetensors"
        )
