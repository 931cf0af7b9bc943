#pragma once

#include <cstdint>
#include <optional>

namespace doppio {

// What ranks tell each other to end a failed job; see FailureProtocol.
struct Note {
  enum class Kind : int32_t {
    kFailed,   // To rank 0: I failed by myself, after `value` rounds.
    kStopped,  // To rank 0: I stopped because another rank failed.
    kStop,     // From rank 0: no round after the first `value` will finish.
    kVerdict,  // From rank 0: rank `value` reports, or kAllRanks if all failed and rank 0 reports.
    kReady,    // To rank 0: I have printed what I had to.
    kLeave,    // From rank 0: go; `value` ranks have.
    kCall,     // To all: are you there?
    kAnswer,   // To the caller: I am; `value` is 1 if I have given up.
    kLost,     // To all: rank `value` did not answer, so do not wait for it.
  };
  static constexpr int64_t kAllRanks = -1;

  Kind kind = Kind::kFailed;
  int32_t sender = 0;
  int64_t value = 0;
};

// Carries notes apart from the collectives, so that they reach a rank that waits in one. Those
// from one sender arrive in order. No call waits or throws: a note that cannot travel is lost.
class Mailbox {
 public:
  virtual ~Mailbox() = default;

  virtual void Post(const Note& note, int to) = 0;
  // The next note that has arrived. Posted notes travel only while this is called.
  virtual std::optional<Note> Take() = 0;
};

}  // namespace doppio
