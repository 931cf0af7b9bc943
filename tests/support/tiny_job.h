#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/process.h"
#include "support/temp_dir.h"

namespace doppio::test {

struct Launch {
  int ranks = 1;
  bool mpirun = ranks > 1;
  std::string environment;  // Such as "A=1 B=2".
};

// A folder with solver.prototxt, net.prototxt, train_lmdb and test_lmdb, in which `caffe` runs.
// The net has all that depends on a sample's position or on the order of shards: shuffling, crops,
// mirrors, BatchNorm, Dropout and a shared parameter. The solver runs 6 iterations.
class TinyJob : public TempDir {
 public:
  static constexpr int kClasses = 4;

  TinyJob();

  // The one place where tests start `caffe`. It inherits their environment, and takes the flags in
  // DOPPIO_TEST_FLAGS before `arguments`, so the whole suite can run on another device or Plan.
  ProcessResult Caffe(const std::string& arguments, const Launch& launch = {}) const;

  // Trains with those solver fields and with `name` as the snapshot prefix, and returns the log.
  // Fails the test unless the status is 0.
  std::string Train(const std::string& name, const std::string& fields = "", int ranks = 1,
                    const std::string& flags = "") const;

  // Replaces the first `from` in a file. Fails the test if there is none.
  void Edit(std::string_view file, std::string_view from, std::string_view to) const;

  // All values of a .caffemodel, layer after layer in the order of their names.
  std::vector<float> Weights(std::string_view file) const;
};

// The number that follows each `lead` in a log.
std::vector<float> NumbersAfter(const std::string& log, std::string_view lead);

// The lines of a log that have a severity, such as 'W', without their prefix.
std::vector<std::string> Messages(const std::string& log, char severity);

}  // namespace doppio::test
