"""The solver's calls beyond step, the sharing of weights, and the module's small functions."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import caffe
import numpy as np
from layers_test import INPUT, LINE, Layers, line_net, trained_by_hand, weights_of
from sample_layers import python_layer
from workspace import NET


class Solver(Layers):
    def stored_job(self, net=NET, fields=""):
        if not (self.folder / "store").exists():
            self.make_store([(3, 8, 8)] * 9)
        self.write_job(net)
        return caffe.get_solver("solver.prototxt", set=fields)

    def test_apply_update_does_what_a_step_does(self):
        for fields in ("weight_decay: 0.1 clip_gradients: 0.5", 'type: "Adam" iter_size: 2'):
            whole, by_hand = self.stored_job(fields=fields), self.stored_job(fields=fields)
            whole.step(3)
            for _ in range(3):
                by_hand.net.clear_param_diffs()
                for _ in range(by_hand.param.iter_size):
                    by_hand.net.forward()
                    by_hand.net.backward()
                by_hand.apply_update()
            self.assertEqual(by_hand.iter, 3)
            self.assert_close(
                by_hand.net.params["fc"][0].data, whole.net.params["fc"][0].data, 1e-5
            )
            self.assert_close(
                by_hand.net.params["fc"][0].diff, whole.net.params["fc"][0].diff, 1e-3
            )
            del whole, by_hand

    def test_gradients_that_are_not_finite_change_nothing(self):
        solver = caffe.get_solver("solver.prototxt")
        solver.net.params["line"][1].diff[...] = np.nan
        with self.assertRaisesRegex(
            caffe.Error, "that the program gives iteration 0 are not finite"
        ):
            solver.apply_update()
        self.assertEqual([*weights_of(solver.net)], [0.5, 0.5, 0.5, 0, 1.5])

    def test_diffs_that_on_start_writes_are_added_and_cleared_ones_are_not(self):
        solver = caffe.get_solver("solver.prototxt")
        solver.add_callback(lambda: solver.net.params["line"][1].diff.fill(10), lambda: None)
        solver.step(1)
        expected = trained_by_hand(1, 1) - [0, 0, 0, 0.05 * 10, 0]
        self.assert_close(weights_of(solver.net), expected, 1e-5)
        solver.add_callback(lambda: None, solver.net.clear_param_diffs)
        solver.step(2)
        self.assert_close(weights_of(solver.net), expected, 1e-5)

    def test_threads_run_nets_that_share_weights(self):
        text = INPUT.replace("dim: 4", "dim: 1 dim: 4") + LINE
        nets = [self.net_of(text) for _ in range(3)]
        nets[0].params["line"][1].data[...] = 1
        for net in nets[1:]:
            net.share_with(nets[0])

        def run(net):
            return {net.params["line"][1].data[0] + net.forward()["y"].item() for _ in range(500)}

        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(3) as pool:
            self.assertEqual([*pool.map(run, nets)], [{2}] * 3)

    def test_a_script_may_end_while_a_thread_trains_and_save_at_exit(self):
        self.write(
            "script.py",
            "import atexit, threading, time, caffe\n"
            "atexit.register(lambda: kept.save('kept.caffemodel'))\n"
            "kept = caffe.Net('net.prototxt', caffe.TEST)\n"
            "solver = caffe.get_solver('solver.prototxt', set='display: 0')\n"
            "threading.Thread(target=solver.step, args=(10**9,), daemon=True).start()\n"
            "while solver.iter < 3: time.sleep(0.01)\n",
        )
        self.assertNotIn("Traceback", self.run_program(f"{sys.executable} script.py").stderr)
        self.assertTrue((self.folder / "kept.caffemodel").exists())

    def test_callbacks_see_and_change_each_iteration(self):
        solver = caffe.get_solver("solver.prototxt")
        net, seen = solver.net, []

        def on_start():
            seen.append((solver.iter, weights_of(net)))
            solver.param.base_lr = 0.025

        def on_gradients_ready():
            self.assertTrue(net.blobs["y"].diff.any())
            for blobs in net.params.values():
                for blob in blobs:
                    blob.diff[...] *= 2

        solver.add_callback(on_start, on_gradients_ready)
        solver.step(3)
        for step, (iteration, weights) in enumerate([*seen, (3, weights_of(net))]):
            self.assertEqual(iteration, step)
            self.assert_close(weights, trained_by_hand(step, 1), 1e-5)
        self.assertAlmostEqual(solver.lr, 0.025)

    def test_an_exception_in_a_callback_leaves_no_trace(self):
        whole, broken = self.stored_job(), self.stored_job(fields='snapshot_prefix: "other"')
        calls = iter([None, None])
        broken.add_callback(lambda: None, lambda: next(calls))
        with self.assertRaises(StopIteration):
            broken.step(5)
        calls = iter([None] * 2)
        broken.step(2)
        whole.step(4)
        np.testing.assert_array_equal(weights_of(broken.net), weights_of(whole.net))

    def test_a_callback_cannot_advance_its_solver(self):
        solver = caffe.get_solver("solver.prototxt")
        solver.add_callback(lambda: solver.step(1), lambda: None)
        with self.assertRaisesRegex(caffe.Error, "step is called within an iteration"):
            solver.step(1)

    def test_a_step_calls_the_nets_callbacks(self):
        solver = caffe.get_solver("solver.prototxt", set="iter_size: 2")
        layers = []
        solver.net.after_backward(layers.append)
        solver.step(2)
        self.assertEqual(layers, [3, 2, 1, 0] * 4)
        self.assert_close(weights_of(solver.net), trained_by_hand(2, 2), 1e-5)

    def test_a_step_takes_the_diff_of_a_loss_as_its_weight(self):
        for from_callback in (False, True):
            solver = caffe.get_solver("solver.prototxt", set="base_lr: 0.01")

            def weigh(loss=solver.net.blobs["loss"]):
                loss.diff[...] = 10

            solver.add_callback(weigh, lambda: None) if from_callback else weigh()
            solver.step(3)
            self.assert_close(weights_of(solver.net), trained_by_hand(3, 1), 1e-5)

    def test_a_net_without_a_loss_learns_from_the_diffs_that_it_is_given(self):
        self.write("net.prototxt", "force_backward: true " + INPUT.replace("4", "[1, 2]") + LINE)
        solver = caffe.get_solver("solver.prototxt")
        with self.assertRaisesRegex(caffe.Error, "no loss layer"):
            solver.step(1)
        solver.net.blobs["x"].data[...] = [1, 3]
        solver.net.blobs["y"].diff[...] = 2
        solver.step(1)
        self.assert_close(weights_of(solver.net), [0.4, 0.2, -0.1], 1e-6)

    def test_only_base_lr_can_be_set(self):
        solver = caffe.get_solver("solver.prototxt")
        self.assertEqual((solver.param.max_iter, solver.param.layer_wise_reduce), (5, True))
        with self.assertRaisesRegex(AttributeError, "max_iter"):
            solver.param.max_iter = 7
        with self.assertRaisesRegex(caffe.Error, "base_lr is set to -1"):
            solver.param.base_lr = -1

    def test_shared_weights_follow_in_both_directions(self):
        solver = caffe.get_solver("solver.prototxt", set="snapshot: 1")
        deploy = self.net_of(INPUT.replace("4", "[1, 3]") + LINE, caffe.TEST)
        solver.share_weights(deploy)
        held = deploy.params["line"][0].data
        solver.step(2)
        expected = trained_by_hand(2, 1)
        self.assert_close(held[0], expected[:3], 1e-5)
        self.assertAlmostEqual(deploy.forward(x=[[1, 0, 0]])["y"].item(), expected[[0, 3]].sum(), 5)
        deploy.params["line"][1].data[...] = 9
        self.assertEqual(solver.net.params["line"][1].data[0], 9)
        solver.restore("run_iter_1.solverstate")
        self.assertAlmostEqual(
            deploy.forward(x=[[0, 0, 0]])["y"].item(), trained_by_hand(1, 1)[3], 5
        )

    def test_two_solvers_train_the_same_weights_in_turn(self):
        first, second = (
            caffe.get_solver("solver.prototxt", set=f'snapshot_prefix: "{name}"') for name in "ab"
        )
        second.net.share_with(first.net)
        first.net.share_with(second.net)
        for step in range(4):
            solver = (first, second)[step % 2]
            solver.net.layers[0].count = step
            solver.step(1)
        for solver in (first, second):
            self.assert_close(weights_of(solver.net), trained_by_hand(4, 1), 1e-5)

    def test_sharing_other_shapes_is_refused(self):
        other = self.net_of(INPUT.replace("4", "[1, 2]") + LINE)
        with self.assertRaisesRegex(caffe.Error, r'layer "line" has blobs of \[\(1, 2\)'):
            other.share_with(caffe.Net("net.prototxt", caffe.TEST))

    def test_hdf5_is_written_under_any_name(self):
        net = caffe.Net("net.prototxt", caffe.TEST)
        net.params["Gain"][0].data[...] = 4
        net.save_hdf5("weights")
        self.assertEqual((self.folder / "weights").read_bytes()[1:4], b"HDF")
        other = caffe.Net("net.prototxt", caffe.TEST)
        other.load_hdf5("weights")
        np.testing.assert_array_equal(weights_of(other), weights_of(net))

    def test_a_seed_repeats_later_nets_and_solvers(self):
        self.write("net.prototxt", line_net().replace("value: 0.5", 'type: "gaussian"'))

        def draw():
            nets = [caffe.Net("net.prototxt", caffe.TEST), caffe.get_solver("solver.prototxt").net]
            return [net.params["line"][0].data[0, 0] for net in nets]

        unseeded = draw()
        caffe.set_random_seed(3)
        seeded = draw() + draw()
        caffe.set_random_seed(3)
        self.assertEqual(draw() + draw(), seeded)
        self.assertEqual(len({*unseeded, *seeded}), 6)

    def test_a_step_lets_other_threads_run(self):
        solver = self.stored_job(fields="display: 0 max_iter: 1000000")
        thread = threading.Thread(target=solver.step, args=[2000])
        iterations = set()
        thread.start()
        while thread.is_alive():
            iterations.add(solver.iter)
        self.assertTrue(iterations - {0, 2000})

    def test_a_net_with_python_layers_is_freed_at_once(self):
        gc.disable()
        self.addCleanup(gc.enable)
        solver = caffe.get_solver("solver.prototxt")
        solver.add_callback(lambda: None, lambda: None)
        solver.step(1)
        parts = [weakref.ref(part) for part in (solver._native, solver.net.layers[2])]
        del solver
        self.assertEqual([part() for part in parts], [None] * 2)

    def test_the_log_and_the_choice_of_a_gpu(self):
        self.write("other.prototxt", INPUT + python_layer("Gain", "x", "y", "2"))
        self.write(
            "script.py",
            "import caffe\ncaffe.log('shown')\ncaffe.init_log(1)\ncaffe.log('hidden')\n"
            "caffe.set_device(0), caffe.set_mode_gpu()\n"
            "print(caffe.Net('other.prototxt', caffe.TEST).forward(x=[4])['y'])",
        )
        done = self.run_program(f"env CUDA_VISIBLE_DEVICES= {sys.executable} script.py")
        self.assertEqual(done.stdout, "[8.]\n")
        self.assertRegex(done.stderr, r"(?s)shown.*no GPU is usable")
        self.assertNotIn("hidden", done.stderr)

    def test_the_small_names_of_pycaffe(self):
        self.assertLessEqual({"Python", "Data", "ReLU"}, {*caffe.layer_type_list()})
        self.assertEqual((caffe.solver_rank(), caffe.solver_count()), (0, 1))
        caffe.set_solver_count(1), caffe.set_solver_rank(0), caffe.set_multiprocess(True)
        self.assertFalse(caffe.has_nccl())
        for call in (lambda: caffe.set_solver_count(2), caffe.NCCL.new_uid):
            self.assertRaisesRegex(caffe.Error, "mpirun", call)
        timer = caffe.Timer()
        timer.start()
        threading.Event().wait(0.01)
        self.assertGreaterEqual(timer.ms, 10)
        self.assertEqual(timer.ms, timer.ms)
        net = caffe.Net("net.prototxt", caffe.TEST, 0, None)
        self.assertEqual((net._blob_names, net._outputs), (["x", "target", "y", "loss"], [3]))
        self.assertEqual((net._bottom_ids(3), net._top_ids(0)), ([2, 1], [0, 1]))
        self.assertEqual((net._blobs[2], net._blob_loss_weights), (net.blobs["y"], [0, 0, 0, 2]))
