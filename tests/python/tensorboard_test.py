"""TensorBoard's own reader, and Python's for CSV, find in a report what the log says."""

import csv
import re

from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray
from workspace import MPIRUN, NET, Workspace

FIELDS = "max_iter: 8 test_iter: 1 test_interval: 2 snapshot: 4"
TRAIN = f"caffe train --solver=solver.prototxt --report_dir=report --set='{FIELDS}'"


class TensorBoard(Workspace):
    def scalars(self):
        events = plugin_event_accumulator.EventAccumulator(
            str(self.folder / "report"), {"tensors": 0}
        ).Reload()
        return {
            tag: [
                (event.step, make_ndarray(event.tensor_proto).item())
                for event in events.Tensors(tag)
            ]
            for tag in events.Tags()["tensors"]
        }

    def test_reads_what_the_log_and_the_table_say(self):
        self.make_store([(3, 8, 8)] * 9)
        self.write_job(NET.replace('top: "accuracy"', r'top: "=1+\"2\",<b>"'))
        log = self.run_program(f"{MPIRUN} {TRAIN}").stderr
        self.assertEqual(len(list(self.folder.glob("report/events.*"))), 1)
        scalars = self.scalars()
        odd = 'test/=1+"2",<b>'
        self.assertEqual(
            {*scalars},
            {"loss", "learning_rate", "images_per_second", "train/loss", "test/loss", odd},
        )
        logged = re.findall(r"Iteration (\d+)\b.*, loss = (\S+)", log)
        self.assertEqual([(str(step), f"{value:g}") for step, value in scalars["loss"]], logged)
        self.assertEqual([step for step, _ in scalars[odd]], [0, 2, 4, 6, 8])

        rows = list(csv.DictReader(self.read("report/metrics.csv").splitlines()))
        for tag, points in scalars.items():
            cells = [(int(row["iteration"]), float(row[tag])) for row in rows if row[tag]]
            self.assertEqual([step for step, _ in cells], [step for step, _ in points], tag)
            for (_, cell), (_, value) in zip(cells, points, strict=True):
                self.assertAlmostEqual(cell, value, delta=1e-6 * abs(value))

    def test_a_resumed_run_replaces_what_it_repeats(self):
        self.make_store([(3, 8, 8)] * 9)
        self.write_job()
        self.run_program(TRAIN)
        whole = self.scalars()
        self.run_program(f"{TRAIN} --snapshot=run_iter_4.solverstate")
        self.assertEqual(len(list(self.folder.glob("report/events.*"))), 2)
        resumed = self.scalars()
        for tag in ("loss", "learning_rate", "train/loss"):
            self.assertEqual(resumed[tag], whole[tag], tag)
        self.assertEqual(dict(resumed["test/loss"]), dict(whole["test/loss"]))
