"""The programs on a pseudo-terminal, seen through an emulator."""

import fcntl
import os
import pty
import re
import shlex
import struct
import subprocess
import termios

import pyte
from workspace import ENVIRONMENT, MODEL, MPIRUN, Workspace

TRAIN = "caffe train --solver=solver.prototxt --set='test_iter: 3 test_interval: 2'"


class Terminal(Workspace):
    def setUp(self):
        super().setUp()
        self.make_store([(3, 8, 8)] * 9)
        self.write_job()

    def on_terminal(self, command, columns=200, **variables):
        """Returns each state of the bar, and the lines that are left on the screen."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 300, columns, 0, 0))
        environment = ENVIRONMENT | {"TERM": "xterm", "LC_ALL": "C"} | variables
        with subprocess.Popen(
            shlex.split(command),
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
        ) as process:
            os.close(theirs)
            output = b""
            with open(ours, "rb", buffering=0) as stream:
                try:
                    while chunk := stream.read(65536):
                        output += chunk
                except OSError:  # Linux's way of saying that the other side has closed.
                    pass
        self.assertEqual(process.returncode, 0, output)
        screen = pyte.Screen(columns, 300)
        emulator = pyte.ByteStream(screen)
        bars = []
        *drawn, rest = output.split(b"\x1b[K")
        for part in drawn:
            emulator.feed(part + b"\x1b[K")
            bars.append(
                "".join(
                    cell.data for _, cell in sorted(screen.buffer[screen.cursor.y].items())
                ).rstrip()
            )
        emulator.feed(rest)
        return [bar for bar in bars if bar], [
            line.rstrip() for line in screen.display if line.strip()
        ]

    def test_training_shows_a_bar_and_leaves_only_the_log(self):
        bars, lines = self.on_terminal(TRAIN)
        figures = r" +loss [\d.]+( +accuracy [\d.]+)? +[\d,.]+ images/s +\d+:\d\d left$"
        self.assertRegex("\n".join(bars), r"(?m)^Training #+-+ +33%  1/3" + figures)
        self.assertRegex("\n".join(bars), r"(?m)^Testing #+-+ +33%  1/3" + figures)
        for snapshot in self.folder.glob("*_iter_*"):
            snapshot.unlink()  # Else the next run logs that it moves them aside.
        self.assertEqual(len(lines), len(self.run_program(TRAIN).stderr.splitlines()))
        for line in lines:
            self.assertRegex(line, r"^[IW]\d{4} ")
            self.assertNotIn("left", line)

    def test_the_latest_score_stays_below_the_log(self):
        bars, lines = self.on_terminal(TRAIN)
        scores = [float(line.split()[-1]) for line in lines if "Test net output #0: acc" in line]
        first = next(index for index, bar in enumerate(bars) if "accuracy" in bar)
        shown = [float(re.search(r"accuracy ([\d.]+)", bar)[1]) for bar in bars[first:]]
        self.assertEqual(len(scores), 2)
        self.assertAlmostEqual(shown[0], scores[0], delta=1e-4)
        self.assertAlmostEqual(shown[-1], scores[1], delta=1e-4)

    def test_the_other_programs_show_one_too(self):
        self.train()
        for command, task in [
            (f"caffe test {MODEL} --iterations=all", "Testing"),
            ("convert_imageset images/ other", "Converting"),
            ("compute_image_mean store", "Averaging"),
            ("extract_features run_iter_3.caffemodel net.prototxt fc fc.npy all npy", "Extracting"),
            (f"caffe launch --nproc_per_node=2 {TRAIN.removeprefix('caffe')}", "Training"),
            (f"{MPIRUN} {TRAIN}", "Training"),
            (f"{MPIRUN} --merge-stderr-to-stdout {TRAIN}", "Training"),
        ]:
            with self.subTest(command):
                bars, lines = self.on_terminal(command, LC_ALL="C.UTF-8")
                self.assertRegex(
                    "\n".join(bars), rf"(?m)^{task} [\u2588\u2591]+ .*images/s.* left$"
                )
                self.assertNotRegex("\n".join(lines), "[\u2588\u2591]")

    def test_a_narrow_terminal_gets_a_shorter_bar(self):
        for command in (TRAIN, f"{MPIRUN} {TRAIN}"):
            bars, _ = self.on_terminal(command, columns=40)
            self.assertRegex("\n".join(bars), r"(?m)^Training +33% +test [\d.]+ .* left$")

    def test_a_pipe_tagged_output_and_a_dumb_terminal_get_plain_lines(self):
        for command in (TRAIN, f"{MPIRUN} {TRAIN}"):
            log = self.run_program(f"env TERM=xterm {command}").stderr
            self.assertNotRegex(log, "\x1b|Training ")
        for option in ("--tag-output", "--timestamp-output"):
            self.assertEqual(self.on_terminal(f"{MPIRUN} {option} {TRAIN}")[0], [])
        self.on_terminal(f"sh -c {shlex.quote(f'{MPIRUN} --merge-stderr-to-stdout {TRAIN} >log')}")
        self.assertNotIn("\x1b", self.read("log"))
        self.assertEqual(self.on_terminal(TRAIN, TERM="dumb")[0], [])
