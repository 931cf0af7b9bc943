// This file is the whole of libdoppio_mpi.so.

#include "comm/transport/mpi/mpi_module.h"

#include <mpi.h>

#include <array>
#include <vector>

namespace doppio {
namespace {

static_assert(MpiLibrary::kSuccess == MPI_SUCCESS);

class LinkedMpi final : public MpiLibrary {
 public:
  std::string Describe(Status failure) override {
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(failure, text.data(), &length);
    return text.data();
  }

  std::string Version() override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    return text.data();
  }

  std::string Setting(const char* name) override {
    int provided = 0;
    int index = 0;
    int capacity = 0;
    MPI_T_cvar_handle handle{};
    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) != MPI_SUCCESS ||
        MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, nullptr, &handle, &capacity) != MPI_SUCCESS) {
      return "";
    }
    std::vector<char> text(capacity + 1);
    MPI_T_cvar_read(handle, text.data());
    MPI_T_cvar_handle_free(&handle);
    return text.data();
  }

  Status Start(int& rank, int& size) override {
    // One thread at a time calls it, which needs no locks inside MPI.
    int provided = 0;
    Status status = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    if (status == kSuccess) status = MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (status == kSuccess) status = MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (status == kSuccess) status = MPI_Comm_size(MPI_COMM_WORLD, &size);
    return status;
  }

  bool HasStarted() override {
    int started = 0;
    MPI_Initialized(&started);
    return started != 0;
  }

  void Finalize() override { MPI_Finalize(); }

  Status StartSend(const std::byte* bytes, int count, int to) override {
    return MPI_Isend(bytes, count, MPI_BYTE, to, kTag, MPI_COMM_WORLD, NewRequest());
  }

  Status StartReceive(std::byte* bytes, int count, int from) override {
    return MPI_Irecv(bytes, count, MPI_BYTE, from, kTag, MPI_COMM_WORLD, NewRequest());
  }

  Status StartSum(float* values, int count) override {
    return MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                          NewRequest());
  }

  Status Test(size_t request, bool& done) override {
    int flag = 0;
    const Status status = MPI_Test(&requests_[request], &flag, MPI_STATUS_IGNORE);
    done = flag != 0;
    return status;
  }

  size_t request_count() const override { return requests_.size(); }
  void ForgetRequests() override { requests_.clear(); }

 private:
  static constexpr int kTag = 0;

  MPI_Request* NewRequest() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  std::vector<MPI_Request> requests_;
};

std::unique_ptr<MpiLibrary> Open() { return std::make_unique<LinkedMpi>(); }

}  // namespace

extern "C" const MpiModule kDoppioMpiModule = {Open};

}  // namespace doppio
