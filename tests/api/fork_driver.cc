// fork_driver forks|alone: trains solver.prototxt, whose net has a layer of the type Forking. With
// "forks", children are made within the steps and between them, and print what they are told. Each
// rank says when it has finished.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <string>

#include "doppio/host_layer.h"
#include "doppio/solver.h"

namespace {

namespace api = doppio::api;

bool forks = false;
bool is_child = false;

// Returns true in the child, and false in the parent once the child has ended well.
bool ForkAndWait() {
  if (!forks || is_child) return false;
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    return is_child = true;
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (status != 0) std::cout << "a child has failed with status " << status << '\n';
  return false;
}

// Its children end in turn by exit, and by an exception that unwinds the whole step.
class Forking : public api::HostLayer {
 public:
  void Reshape(api::HostBlobs& blobs) override { blobs.tops[0].Reshape(blobs.bottoms[0].shape); }
  void Forward(api::HostBlobs& blobs) override {
    blobs.tops[0].values = blobs.bottoms[0].values;
    const bool exits = ++calls_ % 2 == 0;
    if (!ForkAndWait()) return;
    if (exits) std::exit(0);
    throw std::runtime_error("the child is done");
  }
  void Backward(api::HostBlobs& /*blobs*/, const std::vector<bool>& /*wanted*/) override {}

 private:
  int calls_ = 0;
};

void PrintErrorOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const api::Error& error) {
    std::cout << error.what() << '\n';
  }
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::string mode = argv[1];
  api::RegisterHostLayer("Forking", [] { return std::make_unique<Forking>(); });
  const api::Session session({.threads = 2, .logging = api::Logging::kWarnings});
  api::Solver solver(session, "solver.prototxt",
                     {.overrides = "test_initialization: false test_interval: 100 "
                                   "snapshot_prefix: '" +
                                   mode + "'"});
  forks = mode == "forks";
  solver.Step(2);
  if (ForkAndWait()) {
    std::cout << "a child reads " << solver.train_net().Parameters("conv").size() << " blobs\n";
    PrintErrorOf([&] { solver.Step(1); });
    PrintErrorOf([&] { api::Net(session, "net.prototxt"); });
    return 0;
  }
  solver.Step(2);
  solver.Snapshot();
  std::cout << "rank " << session.rank() << " has finished\n";
} catch (const std::exception& failure) {
  if (is_child) return 0;
  std::cout << failure.what() << '\n';
  return 1;
}
