#include "comm/transport/mpi/mpi_communicator.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "base/module.h"
#include "base/progress.h"
#include "comm/transport/backoff.h"
#include "comm/transport/interfaces.h"
#include "comm/transport/mpi/mpi_module.h"
#include "comm/transport/mpi/mpi_of_build.h"
#include "comm/transport/mpi/tcp_interfaces.h"
#include "comm/transport/socket.h"
#include "world/open_mpi.h"

namespace doppio {
namespace {

using std::chrono::microseconds;

// Under the 64 KiB that Open MPI sends over TCP unasked. A longer message waits for the receiver's
// go-ahead, which queues behind that rank's own data, so the two directions of a link take turns.
constexpr size_t kMessageBytes = 63 << 10;
// MPI's non-blocking reductions allocate as much as they add in each call.
constexpr size_t kReductionBytes = 1 << 20;
constexpr microseconds kShortestNap{50};
constexpr microseconds kLongestNap{1000};

std::unique_ptr<MpiLibrary> LoadMpi() {
  return static_cast<const MpiModule*>(LoadCpuModuleSymbol("mpi", kMpiModuleSymbol))->open();
}

std::unique_ptr<MpiLibrary> LoadMpiFor(const World& world) {
  try {
    return LoadMpi();
  } catch (const Error& error) {
    throw Error(
        "",
        fmt::format("{} started {} ranks, which need the library of {}, but on {} {}",
                    LauncherName(world.launcher), world.size,
                    IsBuiltForOpenMpi() ? "Open MPI" : MpiOfBuild(), world.host, error.cause()),
        "install it on every host, or add its folder to LD_LIBRARY_PATH; or start the job "
        "with caffe launch, torchrun or srun --mpi=none, which need no MPI");
  }
}

// Calls `action(data, count)` on each piece.
template <typename T, typename Action>
void ForEachPiece(std::span<T> values, size_t piece_bytes, Action action) {
  const size_t count = piece_bytes / sizeof(T);
  for (size_t begin = 0; begin < values.size(); begin += count) {
    action(values.data() + begin, static_cast<int>(std::min(count, values.size() - begin)));
  }
}

// Uses only MPI's non-blocking calls: the blocking ones spin, and cannot be interrupted. MPI moves
// data only while it is called, which keeps what is broken off from the caller's memory.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(std::unique_ptr<MpiLibrary> mpi) : mpi_(std::move(mpi)) {
    Check(mpi_->Start(rank_, size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Ticket StartSend(std::span<const std::byte> bytes, int to) override {
    return Start(to, [&] {
      ForEachPiece(bytes, kMessageBytes, [&](const std::byte* data, int count) {
        Check(mpi_->StartSend(data, count, to));
      });
    });
  }

  Ticket StartReceive(std::span<std::byte> bytes, int from) override {
    return Start(from, [&] {
      ForEachPiece(bytes, kMessageBytes, [&](std::byte* data, int count) {
        Check(mpi_->StartReceive(data, count, from));
      });
    });
  }

  void WaitFor(Ticket ticket) override {
    const Transfer& transfer = transfers_[ticket];
    Backoff backoff(wait_policy().oversubscribed());
    int idle_polls = 0;
    for (size_t request = transfer.first; request < transfer.end;) {
      bool done = false;
      Check(mpi_->Test(request, done));
      if (done) {
        NoteProgress();
        ++request;
        idle_polls = 0;
        continue;
      }
      wait_policy().Check(transfer.peer);
      if (!wait_policy().beside_compute()) {
        backoff.Pause();
      } else if (++idle_polls % Backoff::kPollsPerSleep == 0) {
        Nap(backoff.waited());
      }
    }
  }

  void WaitForTransfers() override {
    for (Ticket ticket = 0; ticket < transfers_.size(); ++ticket) WaitFor(ticket);
    transfers_.clear();
    mpi_->ForgetRequests();
  }

  bool TryAllReduce(std::span<float> values) override {
    ForEachPiece(values, kReductionBytes, [&](float* data, int count) {
      Start(WaitPolicy::kSeveralRanks, [&] { Check(mpi_->StartSum(data, count)); });
      WaitForTransfers();
    });
    return true;
  }

  bool has_pending_transfers() const override { return mpi_->request_count() > 0; }
  void Close() override { mpi_->Finalize(); }

 private:
  // The requests of its pieces.
  struct Transfer {
    size_t first = 0;
    size_t end = 0;
    int peer = 0;
  };

  template <typename StartPieces>
  Ticket Start(int peer, StartPieces start_pieces) {
    const size_t first = mpi_->request_count();
    start_pieces();
    transfers_.push_back({first, mpi_->request_count(), peer});
    return transfers_.size() - 1;
  }

  void Check(MpiLibrary::Status status) {
    if (status != MpiLibrary::kSuccess) throw NetworkFault(mpi_->Describe(status));
  }

  // As long as the wait has been so far: a fast network is served often, and a slow one cheaply.
  void Nap(Backoff::Clock::duration waited) {
    wait_policy().Nap(
        std::clamp(std::chrono::duration_cast<microseconds>(waited), kShortestNap, kLongestNap));
  }

  std::unique_ptr<MpiLibrary> mpi_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<Transfer> transfers_;
};

[[noreturn]] void TellTcpInterfaces(MpiLibrary& mpi, const Socket& parent, Deadline deadline) {
  try {
    parent.SendText(mpi.Setting("btl_tcp_if_include"), deadline);
    parent.SendText(mpi.Setting("btl_tcp_if_exclude"), deadline);
  } catch (const SocketError&) {
    _exit(1);
  }
  _exit(0);
}

// Only Open MPI itself knows all the files that it reads. A child process asks it, because while
// MPI_T is open it reads no variable anew, and after MPI_T_finalize the MPI_Init of Open MPI 5
// crashes.
TcpInterfaces TcpInterfacesInEffect(MpiLibrary& mpi) {
  const Deadline deadline = After(std::chrono::minutes(1));
  pid_t child = 0;
  try {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw SocketError(errno);
    }
    const Socket reader(ends[0]);
    Socket writer(ends[1]);
    child = fork();
    if (child < 0) throw SocketError(errno);
    if (child == 0) TellTcpInterfaces(mpi, writer, deadline);
    writer = Socket();
    TcpInterfaces settings{reader.ReceiveText(deadline), reader.ReceiveText(deadline)};
    waitpid(child, nullptr, 0);
    return settings;
  } catch (const SocketError& error) {
    if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, nullptr, 0);
    throw Error("", fmt::format("cannot ask Open MPI for its interfaces: {}", error.what()),
                "see whether ompi_info --all works on this host");
  }
}

void ConfineOpenMpisTcp(MpiLibrary& mpi, const std::string& interface) {
  constexpr const char* kInclude = "OMPI_MCA_btl_tcp_if_include";
  constexpr const char* kExclude = "OMPI_MCA_btl_tcp_if_exclude";
  if (!interface.empty()) {
    unsetenv(kInclude);
    unsetenv(kExclude);
  }
  std::vector<std::string> names;
  for (const Interface& found : ListInterfaces()) names.push_back(found.name);
  const TcpInterfaces chosen = ChooseTcpInterfaces(TcpInterfacesInEffect(mpi), interface, names);
  if (!chosen.include.empty()) setenv(kInclude, chosen.include.c_str(), /*replace=*/1);
  if (!chosen.exclude.empty()) setenv(kExclude, chosen.exclude.c_str(), /*replace=*/1);
}

void ConfigureMpi(MpiLibrary& mpi, const World& world, const std::string& interface) {
  if (mpi.HasStarted()) {
    throw Error("", "MPI has been started in this process before, and can be started only once",
                "leave that to Doppio; with mpi4py, set mpi4py.rc.initialize = False");
  }
  SkipAbsentFabrics();
  SkipTcpWithinAHost(world);
  if (IsBuiltForOpenMpi() && (world.local_size < world.size || !interface.empty())) {
    ConfineOpenMpisTcp(mpi, interface);
  }
}

}  // namespace

bool NeedsMpi(Launcher launcher) {
  if (launcher == Launcher::kHydra || launcher == Launcher::kSlurmPmi2) return !IsBuiltForOpenMpi();
  return launcher == Launcher::kOpenMpi || launcher == Launcher::kSlurmPmix;
}

std::string MpiName() {
  // Open MPI's text begins "Open MPI v4.1.4, package: ", and those of other MPIs have no fixed
  // form.
  constexpr std::string_view kOpenMpi = "Open MPI v";
  const std::string text = LoadMpi()->Version();
  if (!text.starts_with(kOpenMpi)) return MpiOfBuild();
  return "Open MPI " + text.substr(0, text.find(',')).substr(kOpenMpi.size());
}

std::unique_ptr<Communicator> ConnectOverMpi(const World& world, const std::string& interface) {
  std::unique_ptr<MpiLibrary> library = LoadMpiFor(world);
  ConfigureMpi(*library, world, interface);
  auto mpi = std::make_unique<MpiCommunicator>(std::move(library));
  if (mpi->rank() == world.rank && mpi->size() == world.size) return mpi;
  // An MPI that does not know the launcher makes each process a world of its own.
  if (mpi->size() == 1) mpi->Close();  // With others, it might wait for ranks that saw no fault.
  throw Error(
      "",
      fmt::format("the variables of {} make this process rank {} of {}, but its MPI sees "
                  "rank {} of {}",
                  LauncherName(world.launcher), world.rank, world.size, mpi->rank(), mpi->size()),
      "use the launcher of the MPI that the program was built with, and unset launcher "
      "variables left over from another job");
}

}  // namespace doppio
