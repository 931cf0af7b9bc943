#pragma once

#include <algorithm>
#include <cstdint>

namespace doppio {

// The items [begin, end) of some work. They are its part number `part`.
struct Share {
  int64_t begin = 0;
  int64_t end = 0;
  int part = 0;

  int64_t size() const { return end - begin; }
};

// Cuts `count` items into `parts` even parts at multiples of `grain`, and returns one of them.
inline Share ShareOf(int64_t count, int parts, int part, int64_t grain = 1) {
  const int64_t grains = (count + grain - 1) / grain;
  return {grains * part / parts * grain, std::min(grains * (part + 1) / parts * grain, count),
          part};
}

// Calls run(context, part) for each part. Thread t of n takes parts t, t + n and so on. It must not
// throw.
void RunParts(int parts, void (*run)(const void* context, int part), const void* context);

template <typename Body>
void ForEachPart(int parts, const Body& body) {
  RunParts(
      parts, [](const void* context, int part) { (*static_cast<const Body*>(context))(part); },
      &body);
}

// Calls body(Share) for up to `threads` parts of [0, count), none of them empty. The cut depends on
// the arguments alone, so sums taken by part come out the same in every run.
template <typename Body>
void ParallelFor(int threads, int64_t count, int64_t grain, const Body& body) {
  const int parts = static_cast<int>(std::min<int64_t>(threads, (count + grain - 1) / grain));
  ForEachPart(parts, [&](int part) { body(ShareOf(count, parts, part, grain)); });
}

// The fewest elements that are worth waking a thread for.
inline constexpr int64_t kElementGrain = 8192;

// Sets the threads of OpenMP, which oneDNN uses too.
void SetLibraryThreads(int threads);

// While one lives, the calling thread and its OpenMP threads treat denormal floats as zero. Dying
// gradients would otherwise slow the arithmetic a hundredfold on some CPUs.
class DenormalsFlushed {
 public:
  explicit DenormalsFlushed(int threads);
  DenormalsFlushed(const DenormalsFlushed&) = delete;
  DenormalsFlushed& operator=(const DenormalsFlushed&) = delete;
  ~DenormalsFlushed();

 private:
  uint64_t saved_;
};

}  // namespace doppio
