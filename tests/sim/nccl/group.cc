#include "sim/nccl/group.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim/simulator.h"

namespace doppio::sim {
namespace {

constexpr size_t kBytes = Group::kMaxSize * sizeof(Member);

std::string PathOf(int file) { return fmt::format("/proc/{}/fd/{}", getpid(), file); }

}  // namespace

bool Member::IsGone() const {
  const State now = state;
  return now == State::kAborted || (now != State::kAbsent && access(file.data(), F_OK) != 0);
}

std::string Group::Create() {
  const int file = memfd_create("simulated NCCL", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, kBytes) != 0) Reject("NCCL: no shared memory for a group");
  return PathOf(file);
}

std::unique_ptr<Group> Group::Open(const char* id) {
  const int file = open(id, O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) Reject("NCCL: cannot map a group's memory");
  return std::make_unique<Group>(file, static_cast<Member*>(memory));
}

Group::~Group() {
  munmap(members_, kBytes);
  close(file_);
}

void Group::Join(int rank, int size, const std::string& gpu) {
  Member& self = members_[rank];
  if (self.state != Member::State::kAbsent) Reject(fmt::format("NCCL: rank {} joins twice", rank));
  PathOf(file_).copy(self.file.data(), self.file.size() - 1);
  gpu.copy(self.gpu.data(), self.gpu.size() - 1);
  self.group_size = size;
  self.state = Member::State::kJoined;
}

}  // namespace doppio::sim
