#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "data/sources/record_reader.h"
#include "format/weights/weights.h"
#include "support/compare.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using testing::HasSubstr;

// The scripts run in a copy, "my repo", whose mpirun only shows what it was given.
class ExampleScripts : public testing::Test {
 protected:
  void SetUp() override {
    dir_.Write("mpirun", R"(#!/bin/sh
      [ "$1" != --version ] || exec echo "${LAUNCHER:-mpirun (Open MPI) 4.1.4}"
      printf '%s|' "threads=${OMP_NUM_THREADS:-}" "$@")");
    const test::ProcessResult result = Shell(fmt::format(
        R"(set -e; chmod +x mpirun; tools="$PWD/my repo/build/tools"; mkdir -p "$tools"
           ln -s {}{{convert_{{cifar_data,mnist_data,imageset}},compute_image_mean}} "$tools"
           cp mpirun "$tools/caffe"; cd "{}"
           cp --parents scripts/{{.,common}}/*.sh data/*/*.sh examples/*/*.{{sh,prototxt}} \
             "$tools/../..")",
        test::Tool(""), DOPPIO_SOURCE_DIR));
    ASSERT_EQ(result.status, 0) << result.output;
  }

  // Downloads fail unless the command names a file:// URL, so no test can reach the network.
  test::ProcessResult Shell(const std::string& command) const {
    return test::RunShell(dir_.path(),
                          "unset RANKS HOSTS OMP_NUM_THREADS CIFAR10_ARCHIVE; PATH=$PWD:$PATH; "
                          "export {CIFAR10,FASHION_MNIST}_URL=file:///absent; " +
                              command);
  }

  int64_t RecordsIn(const std::string& store) const {
    return RecordReader({.path = dir_.Path("my repo/examples/" + store)}, Access::kInOrder).size();
  }

  test::TempDir dir_;
};

TEST_F(ExampleScripts, LaunchCaffe) {
  const std::string open_mpi =
      geteuid() == 0 ? "--allow-run-as-root|--oversubscribe|-host" : "--oversubscribe|-host";
  const struct {
    const char* why;
    const char* command;
    std::string launcher;
    const char* flags;
  } cases[] = {
      {"the main job", "my*/examples/cifar10/train_full_multinode.sh",
       "threads=1|" + open_mpi + "|127.0.0.1|-n|4",
       "examples/cifar10/cifar10_full_solver.prototxt"},
      {"flags keep their quoting", "my*/examples/mnist/train_lenet.sh --set='max_iter: 9' ''",
       "threads=|" + open_mpi + "|127.0.0.1|-n|2",
       "examples/mnist/lenet_solver.prototxt|--set=max_iter: 9|"},
      {"other hosts get the thread count",
       "RANKS=6 HOSTS=a,b OMP_NUM_THREADS=3 my*/examples/cifar10/train_resnet20.sh",
       "threads=3|" + open_mpi + "|a,b|-x|OMP_NUM_THREADS|-n|6",
       "examples/cifar10/resnet20_solver.prototxt"},
      {"but only if it is set", "HOSTS=a my*/examples/cifar10/train_quick.sh",
       "threads=|" + open_mpi + "|a|-n|1", "examples/cifar10/cifar10_quick_solver.prototxt"},
      {"Hydra knows none of Open MPI's flags", "LAUNCHER=HYDRA my*/examples/cifar10/train_full.sh",
       "threads=|-hosts|127.0.0.1|-n|1", "examples/cifar10/cifar10_full_solver.prototxt"},
  };
  for (const auto& [why, command, launcher, flags] : cases) {
    EXPECT_EQ(Shell(command).output,
              fmt::format("{}|./build/tools/caffe|train|--solver={}|", launcher, flags))
        << why;
  }
}

TEST_F(ExampleScripts, ScaleImageNetsScheduleToTheBatch) {
  const struct {
    const char* why;
    const char* command;
    const char* arguments;
  } cases[] = {
      {"what the solver is written for", "RANKS=32 my*/examples/imagenet/train.sh googlenet",
       "-n|32|./build/tools/caffe|train|--solver=examples/imagenet/googlenet_solver.prototxt|"
       "--set=base_lr: 0.06 warmup_start_lr: 0.015 warmup_iter: 2502 max_iter: 90072 "
       "test_interval: 1251 snapshot: 5004 |"},
      {"a rank on each host; so small a batch starts at its full rate",
       "HOSTS=a,b,c,d my*/examples/imagenet/train.sh resnet50 --gpu=0",
       "a,b,c,d|-n|4|./build/tools/caffe|train|--solver=examples/imagenet/resnet50_solver.prototxt|"
       "--set=base_lr: 0.05 warmup_start_lr: 0.05 warmup_iter: 50040 stepvalue: 300240 "
       "stepvalue: 600480 stepvalue: 800640 max_iter: 900720 test_interval: 10008 snapshot: 50040 "
       "|--gpu=0|"},
      {"the user's fields stay, and iter_size counts",
       "RANKS=24 my*/examples/imagenet/train.sh resnet50 --set 'stepvalue:5 iter_size: 4' -v",
       "|--set=base_lr: 1.2 warmup_start_lr: 0.1 warmup_iter: 2085 max_iter: 37530 "
       "test_interval: 417 snapshot: 2085 stepvalue:5 iter_size: 4|-v|"},
  };
  for (const auto& [why, command, arguments] : cases) {
    EXPECT_THAT(Shell(command).output, testing::EndsWith(arguments)) << why;
  }
}

TEST_F(ExampleScripts, FineTuneWhatTheImageNetExampleTrained) {
  // Here mpirun and caffe are the real ones. The images have many sizes, and one is gray.
  const test::ProcessResult prepared = Shell(fmt::format(R"(set -e
      rm mpirun; ln -sf {} my*/build/tools/caffe
      sed -i 's/batch_size: [0-9]*/batch_size: 1/' my*/examples/*/*.prototxt
      side=20
      for folder in {{train,val}}/{{"red fox",owl,wren}}; do
        mkdir -p "$folder"; side=$((side + 1))
        {{ echo "P6 $side 30 255"; seq 9999 | head -c $((side * 90)); }} >"$folder/a.ppm"
      done
      {{ echo "P5 9 9 255"; seq 99 | head -c 81; }} >train/owl/b.pgm
      echo "owl/a.ppm 0" >val.txt
      my*/examples/imagenet/create_imagenet.sh train val val.txt
      my*/examples/imagenet/train.sh googlenet --set='max_iter: 1 test_iter: [] display: 0'
      my*/examples/finetune/create_stores.sh train val/)",
                                                         test::Tool("caffe")));
  ASSERT_EQ(prepared.status, 0) << prepared.output;
  EXPECT_EQ(RecordsIn("imagenet/ilsvrc12_train_lmdb"), 4);
  EXPECT_EQ(RecordsIn("imagenet/ilsvrc12_val_lmdb"), 1);
  EXPECT_EQ(RecordsIn("finetune/images_val_lmdb"), 3);
  EXPECT_EQ(dir_.Read("my repo/examples/finetune/images_classes.txt"), "owl\nred fox\nwren\n");

  const test::ProcessResult tuned = Shell(R"(my*/examples/finetune/train.sh googlenet \
      --weights=examples/imagenet/googlenet_iter_1.caffemodel \
      --set='max_iter: 2 warmup_iter: 1 base_lr: 1e-6 test_iter: 1 test_interval: 2')");
  ASSERT_EQ(tuned.status, 0) << tuned.output;
  EXPECT_THAT(tuned.output, HasSubstr("start from their fillers: classifier\n"));
  EXPECT_THAT(tuned.output, HasSubstr("accuracy = "));
  const auto filters = [](const std::vector<LayerWeights>& net, const char* name) {
    return net.at(std::ranges::find(net, name, &LayerWeights::name) - net.begin()).blobs[0]->data;
  };
  const auto before =
      ReadWeights(dir_.Path("my repo/examples/imagenet/googlenet_iter_1.caffemodel"));
  const auto after =
      ReadWeights(dir_.Path("my repo/examples/finetune/finetuned_iter_2.caffemodel"));
  EXPECT_EQ(filters(after, "classifier").size(), 3 * 1024);
  const double moved =
      test::RelativeError(filters(after, "conv1/7x7_s2"), filters(before, "conv1/7x7_s2"));
  EXPECT_GT(moved, 0);
  EXPECT_LT(moved, 0.01);
}

TEST_F(ExampleScripts, PrepareCifar10FromALocalArchiveAndCanBeRunAgain) {
  const test::ProcessResult result = Shell(R"(set -e
      mkdir cifar-10-batches-bin
      truncate -s 30730000 cifar-10-batches-bin/{data_batch_{1..5},test_batch}.bin
      tar --sparse -czf local.tar.gz cifar-10-batches-bin
      CIFAR10_ARCHIVE=local.tar.gz my*/data/cifar10/get_cifar10.sh
      my*/data/cifar10/get_cifar10.sh
      mkdir "my repo/examples/cifar10/cifar10_test_lmdb"
      my*/examples/cifar10/create_cifar10.sh)");
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(RecordsIn("cifar10/cifar10_train_lmdb"), 50000);
  EXPECT_TRUE(dir_.Has("my repo/examples/cifar10/mean.binaryproto"));
}

TEST_F(ExampleScripts, ConvertMnistGzippedOrNotAndCanBeRunAgain) {
  const test::ProcessResult result = Shell(R"(set -e; cd my*/data/mnist
      printf '\0\0\10\3\0\0\0\2\0\0\0\1\0\0\0\1ab' | tee {train,t10k}-images-idx3-ubyte
      printf '\0\0\10\1\0\0\0\2\4\5' | tee {train,t10k}-labels-idx1-ubyte
      gzip t10k*
      ../../examples/mnist/create_mnist.sh
      ../../examples/mnist/create_mnist.sh)");
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(RecordsIn("mnist/mnist_train_lmdb"), 2);
  EXPECT_EQ(RecordsIn("mnist/mnist_test_lmdb"), 2);
}

TEST_F(ExampleScripts, RefuseWithAFixAndLeaveNoData) {
  ASSERT_EQ(Shell("gzip <mpirun >train-images-idx3-ubyte.gz && tar czf other.tgz mpirun").status,
            0);
  const struct {
    const char* why;
    const char* command;
    const char* message;
  } cases[] = {
      {"no connection", "my*/data/cifar10/get*", "cannot download"},
      {"a wrong download", "CIFAR10_URL=file://$PWD/other.tgz my*/data/cifar10/get*", "MD5"},
      {"no such archive", "CIFAR10_ARCHIVE=absent my*/data/cifar10/get*", "there is no file"},
      {"not an archive", "CIFAR10_ARCHIVE=mpirun my*/data/cifar10/get*", "cannot unpack"},
      {"another archive", "CIFAR10_ARCHIVE=other.tgz my*/data/cifar10/get*", "data_batch_1.bin"},
      {"a wrong mirror", "FASHION_MNIST_URL=file://$PWD my*/data/mnist/get*", "MD5"},
      {"CIFAR-10 not fetched", "my*/examples/cifar10/create*", "get_cifar10.sh"},
      {"MNIST not fetched", "my*/examples/mnist/create*", "get_fashion_mnist.sh"},
      {"no images", "my*/examples/imagenet/create* absent .", "there is no \"absent\""},
      {"no classes", "my*/examples/finetune/create* my*/scripts/common .", "has no folders"},
      {"an unknown net", "my*/examples/imagenet/train.sh vgg", "googlenet or resnet50"},
      {"nothing to tune", "my*/examples/finetune/train.sh resnet50", "--weights"},
      {"nothing to tune on", "my*/examples/finetune/train.sh resnet50 -weights a", "create_stores"},
      {"no ranks", "RANKS=0 my*/examples/mnist/train*", "RANKS is \"0\""},
      {"blanks between hosts", "HOSTS='a b' my*/examples/mnist/train*", "commas"},
      {"not built", "rm my*/build/tools/caffe; my*/examples/mnist/train*", "is not built"},
  };
  for (const auto& [why, command, message] : cases) {
    const test::ProcessResult result = Shell(command);
    EXPECT_EQ(result.status, 1) << why;
    EXPECT_THAT(result.output, HasSubstr(message)) << why;
    EXPECT_EQ(Shell("find my*/data -mindepth 2 ! -name '*.sh'").output, "") << why;
  }
}

}  // namespace
}  // namespace doppio
