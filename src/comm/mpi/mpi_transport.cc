#include <fmt/core.h>
#include <glog/logging.h>
#include <mpi.h>

#include "base/error.h"
#include "comm/mpi/mpi_communicator.h"
#include "comm/mpi/mpi_mailbox.h"
#include "comm/transport.h"
#include "world/open_mpi.h"

namespace doppio {
namespace {

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(bool oversubscribed)
      : communicator_(MPI_COMM_WORLD, oversubscribed), mailbox_(communicator_.Duplicate()) {}

  Communicator& communicator() override { return communicator_; }
  Mailbox& mailbox() override { return mailbox_; }
  void Close() override { MPI_Finalize(); }

 private:
  MpiCommunicator communicator_;
  MpiMailbox mailbox_;
};

void StartMpi() {
  int started = 0;
  MPI_Initialized(&started);
  CHECK(!started) << "a process can join only one job";
  SkipAbsentFabrics();
  // Serialized is enough for a thread to take the queue over, and needs no locks inside MPI.
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
}

// An MPI that does not know the launcher makes each process a world of its own.
void CheckWorld(const World& world) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == world.rank && size == world.size) return;
  if (size == 1) MPI_Finalize();  // With others, it might wait for ranks that saw no fault.
  throw Error("",
              fmt::format("the variables of {} make this process rank {} of {}, but its MPI sees "
                          "rank {} of {}",
                          LauncherName(world.launcher), world.rank, world.size, rank, size),
              "use the launcher of the MPI that the program was built with, and unset launcher "
              "variables left over from another job");
}

}  // namespace

std::unique_ptr<Transport> ConnectOverMpi(const World& world, bool oversubscribed) {
  StartMpi();
  CheckWorld(world);
  return std::make_unique<MpiTransport>(oversubscribed);
}

}  // namespace doppio
