#pragma once

#include <cstddef>
#include <memory>
#include <string>

// What libdoppio_mpi.so offers. It is the only binary that links MPI, so a process that no MPI
// launcher started needs none. It needs nothing of the main library.
namespace doppio {

// The calls of MPI that Doppio makes, all on MPI_COMM_WORLD. Use from one thread at a time.
class MpiLibrary {
 public:
  using Status = int;
  static constexpr Status kSuccess = 0;

  virtual ~MpiLibrary() = default;

  virtual std::string Describe(Status failure) = 0;
  // The library's own account of itself, which may have many lines.
  virtual std::string Version() = 0;
  // The value of a setting that is a text, or empty if there is no such setting. It opens MPI's
  // tool interface and leaves it open.
  virtual std::string Setting(const char* name) = 0;

  // Requires: MPI has not been started in this process.
  [[nodiscard]] virtual Status Start(int& rank, int& size) = 0;
  virtual bool HasStarted() = 0;
  virtual void Finalize() = 0;

  // Each of these three adds a request. Requests are numbered from 0, anew after ForgetRequests.
  [[nodiscard]] virtual Status StartSend(const std::byte* bytes, int count, int to) = 0;
  [[nodiscard]] virtual Status StartReceive(std::byte* bytes, int count, int from) = 0;
  [[nodiscard]] virtual Status StartSum(float* values, int count) = 0;

  // Testing any request moves all of them on.
  [[nodiscard]] virtual Status Test(size_t request, bool& done) = 0;
  virtual size_t request_count() const = 0;
  // Requires: all requests are done.
  virtual void ForgetRequests() = 0;
};

struct MpiModule {
  std::unique_ptr<MpiLibrary> (*open)();
};

// The name of the module's MpiModule.
inline constexpr const char* kMpiModuleSymbol = "kDoppioMpiModule";

}  // namespace doppio
