#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "import/trunk.h"

// The net and the solver that `caffe init` writes.
namespace doppio {

// The names of a job's files. They are absolute, so that the job runs from any folder.
struct JobFiles {
  std::filesystem::path folder;

  std::string train_store() const { return folder / "train_lmdb"; }
  std::string validation_store() const { return folder / "val_lmdb"; }
  std::string net() const { return folder / "net.prototxt"; }
  std::string solver() const { return folder / "solver.prototxt"; }
  std::string start() const { return folder / "start.caffemodel"; }
  std::string snapshot_prefix() const { return folder / "snapshots" / "model"; }
};

struct Recipe {
  // The shorter side to which an image is brought before its centre is cut out.
  int64_t ShorterSide() const { return side * 8 / 7; }
  // The TEST net's first layer must be its Data layer, with the images and the labels as its tops.
  std::string NetText(const Trunk& trunk) const;
  std::string SolverText(const Trunk& trunk) const;

  JobFiles files;
  int64_t side = 0;  // Of the net's input. The trunk must fit it.
  int64_t classes = 0;
  int64_t train_images = 0;
  int64_t validation_images = 0;
};

}  // namespace doppio
