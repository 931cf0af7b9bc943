#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace doppio::sim {

// What a rank shows to its group. It starts as zeros, and only that rank writes it.
struct Member {
  enum class State { kAbsent, kJoined, kClosing, kAborted };
  static constexpr size_t kChunk = 1 << 16;

  // Whether its process has ended, or has let go of the group.
  bool IsGone() const;

  std::atomic<State> state;
  std::array<char, 64> file;  // Where its process holds the group open.
  std::array<char, 128> gpu;
  int group_size;

  // Sums travel in chunks: a rank posts one, and takes the sum once all have posted theirs.
  std::atomic<int64_t> posted;
  std::atomic<int64_t> taken;
  size_t count;  // Of the whole sum.
  std::array<float, kChunk> chunk;
};

// The memory that the ranks of a communicator share. It has no name in any file system, so it ends
// with its last process: the others reach it through its maker's descriptor in /proc.
class Group {
 public:
  static constexpr int kMaxSize = 16;

  // Returns the id of a new group, which can be opened as long as this process lives.
  static std::string Create();
  // Null if there is no such group.
  static std::unique_ptr<Group> Open(const char* id);

  Group(int file, Member* members) : file_(file), members_(members) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  void Join(int rank, int size, const std::string& gpu);
  Member& operator[](int rank) const { return members_[rank]; }

 private:
  int file_;
  Member* members_;
};

}  // namespace doppio::sim
