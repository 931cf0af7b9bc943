#include "comm/transport/mpi/mpi_communicator.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <mpi.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "base/progress.h"
#include "comm/transport/backoff.h"
#include "comm/transport/interfaces.h"
#include "comm/transport/mpi/tcp_interfaces.h"
#include "comm/transport/socket.h"
#include "world/open_mpi.h"

namespace doppio {
namespace {

using std::chrono::microseconds;

#ifdef OPEN_MPI
constexpr bool kIsOpenMpi = true;
#else
constexpr bool kIsOpenMpi = false;
#endif

constexpr int kTag = 0;
// Under the 64 KiB that Open MPI sends over TCP unasked. A longer message waits for the receiver's
// go-ahead, which queues behind that rank's own data, so the two directions of a link take turns.
constexpr size_t kMessageBytes = 63 << 10;
// MPI's non-blocking reductions allocate as much as they add in each call.
constexpr size_t kReductionBytes = 1 << 20;
constexpr microseconds kShortestNap{50};
constexpr microseconds kLongestNap{1000};

void Check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw NetworkFault(text.data());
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
  MpiCommunicator() {
    Check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    Check(MPI_Comm_rank(MPI_COMM_WORLD, &rank_));
    Check(MPI_Comm_size(MPI_COMM_WORLD, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Ticket StartSend(std::span<const std::byte> bytes, int to) override {
    return Start(to, [&] {
      ForEachPiece(bytes, kMessageBytes, [&](const std::byte* data, int count) {
        Check(MPI_Isend(data, count, MPI_BYTE, to, kTag, MPI_COMM_WORLD, NewRequest()));
      });
    });
  }

  Ticket StartReceive(std::span<std::byte> bytes, int from) override {
    return Start(from, [&] {
      ForEachPiece(bytes, kMessageBytes, [&](std::byte* data, int count) {
        Check(MPI_Irecv(data, count, MPI_BYTE, from, kTag, MPI_COMM_WORLD, NewRequest()));
      });
    });
  }

  void WaitFor(Ticket ticket) override {
    const Transfer& transfer = transfers_[ticket];
    Backoff backoff(wait_policy().oversubscribed());
    int idle_polls = 0;
    for (size_t request = transfer.first; request < transfer.end;) {
      int done = 0;
      // Testing any request moves all of them on.
      Check(MPI_Test(&requests_[request], &done, MPI_STATUS_IGNORE));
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
    requests_.clear();
  }

  bool TryAllReduce(std::span<float> values) override {
    ForEachPiece(values, kReductionBytes, [&](float* data, int count) {
      Start(WaitPolicy::kSeveralRanks, [&] {
        Check(MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                             NewRequest()));
      });
      WaitForTransfers();
    });
    return true;
  }

  bool has_pending_transfers() const override { return !requests_.empty(); }
  void Close() override { MPI_Finalize(); }

 private:
  // The requests of its pieces.
  struct Transfer {
    size_t first = 0;
    size_t end = 0;
    int peer = 0;
  };

  template <typename StartPieces>
  Ticket Start(int peer, StartPieces start_pieces) {
    const size_t first = requests_.size();
    start_pieces();
    transfers_.push_back({first, requests_.size(), peer});
    return transfers_.size() - 1;
  }

  MPI_Request* NewRequest() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  // As long as the wait has been so far: a fast network is served often, and a slow one cheaply.
  void Nap(Backoff::Clock::duration waited) {
    wait_policy().Nap(
        std::clamp(std::chrono::duration_cast<microseconds>(waited), kShortestNap, kLongestNap));
  }

  int rank_ = 0;
  int size_ = 0;
  std::vector<MPI_Request> requests_;
  std::vector<Transfer> transfers_;
};

// Empty if this MPI has no such setting. Requires: MPI_T is open, and the setting is a text.
std::string SettingInEffect(const char* name) {
  int index = 0;
  int capacity = 0;
  MPI_T_cvar_handle handle{};
  if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
      MPI_T_cvar_handle_alloc(index, nullptr, &handle, &capacity) != MPI_SUCCESS) {
    return "";
  }
  std::vector<char> text(capacity + 1);
  MPI_T_cvar_read(handle, text.data());
  MPI_T_cvar_handle_free(&handle);
  return text.data();
}

[[noreturn]] void TellTcpInterfaces(const Socket& parent, Deadline deadline) {
  int provided = 0;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  try {
    parent.SendText(SettingInEffect("btl_tcp_if_include"), deadline);
    parent.SendText(SettingInEffect("btl_tcp_if_exclude"), deadline);
  } catch (const SocketError&) {
    _exit(1);
  }
  _exit(0);
}

// Only Open MPI itself knows all the files that it reads. A child process asks it, because while
// MPI_T is open it reads no variable anew, and after MPI_T_finalize the MPI_Init of Open MPI 5
// crashes.
TcpInterfaces TcpInterfacesInEffect() {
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
    if (child == 0) TellTcpInterfaces(writer, deadline);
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

void ConfineOpenMpisTcp(const std::string& interface) {
  constexpr const char* kInclude = "OMPI_MCA_btl_tcp_if_include";
  constexpr const char* kExclude = "OMPI_MCA_btl_tcp_if_exclude";
  if (!interface.empty()) {
    unsetenv(kInclude);
    unsetenv(kExclude);
  }
  std::vector<std::string> names;
  for (const Interface& found : ListInterfaces()) names.push_back(found.name);
  const TcpInterfaces chosen = ChooseTcpInterfaces(TcpInterfacesInEffect(), interface, names);
  if (!chosen.include.empty()) setenv(kInclude, chosen.include.c_str(), /*replace=*/1);
  if (!chosen.exclude.empty()) setenv(kExclude, chosen.exclude.c_str(), /*replace=*/1);
}

void StartMpi(const World& world, const std::string& interface) {
  int started = 0;
  MPI_Initialized(&started);
  CHECK(!started) << "a process can join only one job";
  SkipAbsentFabrics();
  SkipTcpWithinAHost(world);
  if (kIsOpenMpi && (world.local_size < world.size || !interface.empty())) {
    ConfineOpenMpisTcp(interface);
  }
  // One thread at a time calls it, which needs no locks inside MPI.
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
}

}  // namespace

bool NeedsMpi(Launcher launcher) {
  if (launcher == Launcher::kHydra || launcher == Launcher::kSlurmPmi2) return !kIsOpenMpi;
  return launcher == Launcher::kOpenMpi || launcher == Launcher::kSlurmPmix;
}

std::string MpiName() {
#ifdef OPEN_MPI
  return fmt::format("Open MPI {}.{}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                     OMPI_RELEASE_VERSION);
#elif defined(MPICH_VERSION)
  return "MPICH " MPICH_VERSION;
#else
  return "MPI";
#endif
}

std::unique_ptr<Communicator> ConnectOverMpi(const World& world, const std::string& interface) {
  StartMpi(world, interface);
  auto mpi = std::make_unique<MpiCommunicator>();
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
