// What all commands do with paths: they spare the user's files, and expand "~".

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <pwd.h>

#include <filesystem>
#include <map>
#include <string>

#include "base/home_folder.h"
#include "support/image_files.h"
#include "support/net_text.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

// A trained TinyJob, with images, a list, a store made from them, and a mean.
class Paths : public testing::Test {
 protected:
  Paths() {
    job_.Write("a.png", ImageFile(RandomImage(8, 8, 3, /*seed=*/1)));
    job_.Write("list.txt", "a.png 1\n");
    job_.Write("labels.csv", "label,file\n1,a.png\n");
    std::filesystem::create_directory(job_.Path("home"));
    Run("caffe train --solver=solver.prototxt --set='max_iter: 1' 2>train.log && "
        "mv solver_iter_1.caffemodel w.caffemodel && convert_imageset ./ list.txt db && "
        "compute_image_mean db mean.binaryproto");
  }

  ProcessResult Shell(const std::string& command) const {
    return RunShell(job_.path(), fmt::format("export PATH={}:$PATH HOME={} OMP_NUM_THREADS=1; {}",
                                             Tool(""), job_.Path("home"), command));
  }

  std::string Run(const std::string& command) const {
    const ProcessResult result = Shell(command);
    EXPECT_EQ(result.status, 0) << command << "\n" << result.output;
    return result.output;
  }

  std::map<std::string, std::string> Files() const {
    std::map<std::string, std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(job_.path())) {
      if (entry.is_regular_file()) files[entry.path()] = job_.Read(entry.path().string());
    }
    return files;
  }

  void ExpectSpared(const std::string& command, const std::string& message) const {
    const auto before = Files();
    const ProcessResult result = Shell(command);
    EXPECT_EQ(result.status, 1) << command;
    EXPECT_THAT(result.output, testing::HasSubstr(message)) << command;
    EXPECT_TRUE(Files() == before) << command;
  }

  void WriteNetWithOutput(const std::string& net, const std::string& file) const {
    job_.Write(
        net, job_.Read("net.prototxt") +
                 Layer("HDF5Output", "score label", "",
                       "include { phase: TEST } hdf5_output_param { file_name: '" + file + "' }"));
  }

  const std::string model_ = "--model=net.prototxt --weights=w.caffemodel";
  const TinyJob job_;
};

TEST_F(Paths, OutputsReplaceOnlyTheirOwnKind) {
  // A header as numpy.save writes it.
  job_.Write("saved.npy", std::string("\x93NUMPY\x01\x00v\x00", 10) +
                              "{'descr': '<f4', 'fortran_order': False, 'shape': (0,), }");
  job_.Write("torch.onnx", "\x08\x07\x12\x07pytorch");
  job_.Write("index.html", "<!doctype html>\n<html lang=\"en\">");
  std::filesystem::create_symlink("solver.prototxt", job_.Path("link"));
  const struct {
    std::string command;  // With {} for the output.
    const char* own;
    std::vector<const char*> others;
  } kCases[] = {
      {"caffe train --solver=solver.prototxt --set='max_iter: 1 snapshot_after_train: false' "
       "--trace={}",
       "trace.json",
       {"link", "new/../net.prototxt", "train_lmdb/data.mdb"}},
      {"caffe test " + model_ + " --iterations=1 --confusion={}",
       "matrix.csv",
       {"labels.csv", "test_lmdb/data.mdb"}},
      {"caffe export " + model_ + " --output={}", "net.onnx", {"torch.onnx"}},
      {"caffe export " + model_ + " --output={}", "deploy.prototxt", {"solver.prototxt"}},
      {"caffe plot train.log --output={}", "plot.html", {"index.html", "train.log"}},
      {"extract_features w.caffemodel net.prototxt score {} 1 npy",
       "score.npy",
       {"saved.npy", "w.caffemodel"}},
      {"compute_image_mean db {}", "new.binaryproto", {"db/data.mdb", "w.caffemodel", "a.png"}},
      {"upgrade_net_proto_text deploy.prototxt {}", "up.prototxt", {"net.prototxt"}},
      {"upgrade_solver_proto_text solver.prototxt {}", "up_solver.prototxt", {"net.prototxt"}},
      {"upgrade_net_proto_binary deploy.caffemodel {}", "up.caffemodel", {"w.caffemodel"}},
  };
  for (const auto& [command, own, others] : kCases) {
    Run(fmt::format("{0} && {0}", fmt::format(fmt::runtime(command), own)));
    for (const char* other : others) {
      ExpectSpared(fmt::format(fmt::runtime(command), other),
                   fmt::format("writing \"{}\" would replace", other));
    }
  }
  ExpectSpared(
      "caffe export --model=deploy.prototxt --weights=deploy.caffemodel "
      "--output=./deploy.prototxt",
      "would replace a file that is read");
}

TEST_F(Paths, WhatTheUserHasMadeOfAnOutputIsKept) {
  const std::string command = "caffe export " + model_ + " --output=e.prototxt";
  Run(command + " && " + command);
  EXPECT_FALSE(job_.Has("e.caffemodel.earlier-1"));
  Run("cp w.caffemodel e.caffemodel && " + command);
  EXPECT_EQ(job_.Read("e.caffemodel.earlier-1"), job_.Read("w.caffemodel"));
  Run("sed -i 's/name: /name:  /' e.prototxt && " + command);
  EXPECT_THAT(job_.Read("e.prototxt.earlier-2"), testing::HasSubstr("name:  "));

  job_.Write("db.classes.txt", "ant\nbee\n");
  Run("convert_imageset --overwrite ./ list.txt db");
  EXPECT_FALSE(job_.Has("db.classes.txt"));
  EXPECT_EQ(job_.Read("db.classes.txt.earlier-1"), "ant\nbee\n");
  job_.Write("db/240101.log", "notes");
  ExpectSpared("convert_imageset --overwrite ./ list.txt db", "240101.log");
}

TEST_F(Paths, Hdf5OutputSparesDataAndWeights) {
  WriteNetWithOutput("out.prototxt", "out.h5");
  Run("for i in 1 2; do caffe test --model=out.prototxt --weights=w.caffemodel --iterations=1 "
      "|| exit; done");

  job_.Write("tables.txt", "out.h5\n");
  job_.Write(
      "loop.prototxt",
      Layer("HDF5Data", "", "data label",
            "hdf5_data_param { source: 'tables.txt' batch_size: 1 }") +
          Dense("data", "fc", 4) + Layer("SoftmaxWithLoss", "fc label", "loss") +
          Layer("HDF5Output", "fc label", "", "hdf5_output_param { file_name: './out.h5' }"));
  job_.Write("loop_solver.prototxt",
             "train_net: 'loop.prototxt' base_lr: 0.1 lr_policy: 'fixed' max_iter: 1");
  for (const std::string verb : {"check", "train"}) {
    ExpectSpared("caffe " + verb + " --solver=loop_solver.prototxt", "a file that is read");
  }

  Run("caffe train --solver=solver.prototxt --set='max_iter: 1 snapshot_format: HDF5'");
  for (const char* file : {"solver_iter_1.caffemodel.h5", "mean.binaryproto"}) {
    WriteNetWithOutput("out.prototxt", file);
    ExpectSpared("caffe test --model=out.prototxt --weights=w.caffemodel",
                 "no earlier file of an HDF5Output layer");
  }
}

TEST_F(Paths, OverwriteSparesWhatLiesInOrBesideTheStore) {
  Run("convert_imageset --overwrite --backend=leveldb ./ list.txt db && "
      "convert_imageset --overwrite ./ list.txt db && cp list.txt db/");
  ExpectSpared("convert_imageset --overwrite ./ db/list.txt db", "also holds \"list.txt\"");

  job_.Write("db.classes.txt", "tabby\nbeagle\n");
  job_.Write("names.txt", "cat\ndog\n");
  Run("rm db/list.txt; for i in 1 2; do "
      "convert_imageset --overwrite --classes=names.txt ./ list.txt db || exit; done");
  EXPECT_EQ(job_.Read("db.classes.txt"), "cat\ndog\n");
  EXPECT_EQ(job_.Read("db.classes.txt.earlier-1"), "tabby\nbeagle\n");
  EXPECT_FALSE(job_.Has("db.classes.txt.earlier-2"));
}

TEST_F(Paths, TildeIsTheHomeFolder) {
  job_.Write("list.txt", "~/a.png 1\n");
  job_.Edit("solver.prototxt", "net.prototxt", "~/net.prototxt");
  job_.Write("solver.prototxt", job_.Read("solver.prototxt") + "snapshot_prefix: '~/runs/shot'");
  job_.Edit("net.prototxt", "train_lmdb", "~/train_lmdb");
  job_.Edit("net.prototxt", "mean_value: 128", "mean_file: '~/mean'");
  WriteNetWithOutput("net.prototxt", "~/out.h5");
  Run("mv a.png list.txt *.prototxt train_lmdb w.caffemodel home/ && "
      "convert_imageset '' '~/list.txt' '~/db' && compute_image_mean '~/db' '~/mean'");
  const std::string train =
      "caffe train --solver=~/solver.prototxt --weights=~/w.caffemodel,~/w.caffemodel --resume "
      "--report_dir=~/report --trace=~/trace.json --log_dir=~/logs";
  Run(train + " --set='max_iter: 1'");
  EXPECT_THAT(Run(train + " --set='max_iter: 2'"),
              testing::HasSubstr("Resuming from " + job_.Path("home/runs/shot_iter_1")));
  Run("caffe plot '~/report' --output=~/plot.html && "
      "extract_features '~/w.caffemodel' '~/net.prototxt' fc1,fc2 '~/fc1,~/fc2' 1 lmdb && "
      "upgrade_solver_proto_text '~/solver.prototxt' '~/up.prototxt'");
  for (const std::string file : {"runs/shot_iter_2.caffemodel", "report/metrics.csv", "trace.json",
                                 "logs", "out.h5", "plot.html", "fc2/data.mdb"}) {
    EXPECT_TRUE(job_.Has("home/" + file)) << file;
  }
  EXPECT_THAT(job_.Read("home/up.prototxt"), testing::HasSubstr("\"~/runs/shot\""));
  EXPECT_FALSE(job_.Has("~"));

  // This is where Caffe puts the snapshots of that prefix.
  Run("mkdir '~' && mv home/runs '~/'");
  ExpectSpared("caffe train --solver=~/solver.prototxt --resume", "there is a folder \"./~/runs\"");
}

TEST(ExpandHome, TakesOnlyTheNamesOfUsers) {
  const passwd& root = *getpwuid(0);
  const std::string expected = std::string(root.pw_dir) + "/a/~";
  EXPECT_EQ(ExpandHome(fmt::format("~{}/a/~", root.pw_name)), expected);
  for (const char* path : {"", "a/~", "./~/a", "~$photo.jpg", "~no such user/a"}) {
    EXPECT_EQ(ExpandHome(path), path);
  }
}

}  // namespace
}  // namespace doppio::test
