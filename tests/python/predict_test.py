"""caffe predict gives an image file the scores that the training net gives its record."""

import json

import numpy as np
from workspace import CLASSES, MODEL, MPIRUN, NET, Workspace, softmax

LISTED = NET.replace('"Data"', '"ImageData"').replace(
    'data_param { source: "store"', 'image_data_param { source: "list" new_height: 8 new_width: 9'
)
MIXED = [(3, 10 + i, 16 - i) for i in range(5)]


class Predict(Workspace):
    def predict(self, files, flags=""):
        """The scores of all classes."""
        answer = json.loads(
            self.run_program(f"caffe predict {MODEL} --json {flags} {' '.join(files)}").stdout
        )
        self.assertEqual([entry["image"] for entry in answer], files)
        by_label = [sorted(entry["classes"], key=lambda c: c["label"]) for entry in answer]
        return np.array([[one["score"] for one in classes] for classes in by_label])

    def test_prepares_images_as_the_data_layer_does(self):
        resize = "--resize_height=8 --resize_width=9"
        centred = "scale: 0.01 mean_value: [90, 120, 150]"
        for why, shapes, flags, transform, net in [
            ("more than one batch", [(3, 8, 8)] * 19, "", centred, NET),
            ("grey", [(1, 8, 8)] * 4, "", "scale: 0.004", NET),
            (
                "resized by the converter",
                MIXED,
                resize,
                'mean_file: "mean" scale: 0.01 crop_size: 5',
                NET,
            ),
            ("cropped from any size", MIXED, "--encoded", f"{centred} crop_size: 7 pad: 1", NET),
            (
                "the shorter side",
                MIXED,
                "--encoded",
                f"{centred} crop_size: 6 random_resize_param {{ min_size: 8 max_size: 8 }}",
                NET,
            ),
            ("from a list", MIXED, "", centred, LISTED),
        ]:
            with self.subTest(why):
                self.start_afresh()
                files, _ = self.make_store(shapes, flags)
                self.write("list", "".join(f"{name} 0\n" for name in files))
                if "mean_file" in transform:
                    self.run_program("compute_image_mean store mean")
                self.write_job(net, transform)
                self.train()
                self.assert_close(self.predict(files), softmax(self.features("fc")))

    def test_knows_that_cifar_stores_have_red_first(self):
        random = np.random.default_rng(2)
        records = random.integers(0, 10, (10000, 1 + 3 * 32 * 32), np.uint8)
        records[0, 1:1025] = 250
        (self.folder / "test_batch.bin").write_bytes(records.tobytes())
        for number in range(1, 6):
            (self.folder / f"data_batch_{number}.bin").symlink_to("test_batch.bin")
        self.run_program("convert_cifar_data . . lmdb")
        self.write_job(
            NET.replace('"store"', '"cifar10_test_lmdb"').replace("num_output: 3", "num_output: 10")
        )
        self.train()
        self.run_program("extract_features run_iter_3.caffemodel net.prototxt fc fc.npy 1 npy")
        expected = softmax(np.load(self.folder / "fc.npy")[:1])
        self.write_image("red.ppm", records[0, 1:].reshape(3, 32, 32)[::-1])
        self.assert_close(self.predict(["red.ppm"], "--top=10"), expected)
        self.assert_close(
            self.predict(["red.ppm"], "--top=10 --input_shape=data:1,3,32,32"), expected
        )
        self.assertGreater(
            np.abs(self.predict(["red.ppm"], "--top=10 --channel_order=bgr") - expected).max(), 1e-3
        )

    def test_without_the_store_goes_by_the_mean_file_and_asks_for_the_channel_order(self):
        files, _ = self.make_store(MIXED, "--resize_height=8 --resize_width=9")
        self.run_program("compute_image_mean store mean")
        self.write_job(transform='mean_file: "mean" scale: 0.01 crop_size: 5')
        self.train()
        expected = softmax(self.features("fc"))
        (self.folder / "store").rename(self.folder / "gone")
        self.assert_close(self.predict(files, "--channel_order=bgr"), expected)
        for flags in ("", "--input_shape=data:1,3,8,9"):
            self.assert_refused(f"caffe predict {MODEL} {flags} {files[0]}", "--channel_order=bgr")

    def test_prints_the_best_classes_by_name(self):
        files, _ = self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()
        scores = softmax(self.features("fc"))[0]
        self.write("names", "\ufeffeins\r\nzwei\r\n<drei>\r\n")
        for flags, names in (("", CLASSES), ("--classes=names", ["eins", "zwei", "<drei>"])):
            lines = self.run_program(
                f"caffe predict {MODEL} --top=2 {flags} {files[0]}"
            ).stdout.splitlines()
            self.assertEqual(lines[0], files[0])
            best = np.argsort(-scores)[:2]
            self.assertEqual(
                [line.split()[1] for line in lines[1:]], [names[label] for label in best]
            )
            self.assertAlmostEqual(float(lines[1].split()[0]), scores.max(), delta=1e-4)

    def test_a_bad_image_costs_only_its_own_answer(self):
        files, _ = self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()
        self.write("-text.jpg", "no image")
        done = self.run_program(
            f"caffe predict {MODEL} --json -- -text.jpg {files[0]} absent.png", status=1
        )
        self.assertEqual([entry["image"] for entry in json.loads(done.stdout)], files[:1])
        self.assertIn("-text.jpg: error: ", done.stderr)
        self.assertIn("absent.png", done.stderr)

    def test_refuses_what_it_cannot_answer(self):
        files, _ = self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()
        self.write("four", "a\nb\nc\nd\n")
        self.run_program(f"caffe export {MODEL} --output=deploy.prototxt")
        for command, part in [
            (f"caffe predict {MODEL}", "is given no IMAGE"),
            (f"caffe predict {MODEL} --top=0 {files[0]}", "--top"),
            (
                f"caffe predict {MODEL} --classes=four {files[0]}",
                "names 4 classes, but the net scores 3",
            ),
            (f"caffe predict {MODEL} --outputs=conv {files[0]}", "not a score for each class"),
            (
                f"caffe predict --model=deploy.prototxt --weights=deploy.caffemodel {files[0]}",
                "not a deploy net",
            ),
            (f"{MPIRUN} caffe predict {MODEL} {files[0]}", "one process"),
        ]:
            with self.subTest(command):
                self.assert_refused(command, part)
