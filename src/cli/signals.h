#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <map>
#include <string>

namespace doppio {

// The status of a job that SIGTERM has stopped, which a shell also gives one that it has killed.
inline constexpr int kTerminatedStatus = 128 + SIGTERM;

enum class SignalEffect : uint8_t { kNone, kSnapshot, kStop };
using SignalEffects = std::map<int, SignalEffect>;  // By signal.

// `flag` is for the message. Throws Error.
SignalEffect ParseSignalEffect(const std::string& flag, const std::string& name);

// While it lives, signals set bits in Team::requests(). A process has one at most. From its start
// on, the process also outlives the reader of its log.
class SignalHandlers {
 public:
  // The signals that stop are not caught yet, so they end a job that has no work to lose.
  SignalHandlers(SignalEffects effects, std::atomic<uint8_t>& requests);
  SignalHandlers(const SignalHandlers&) = delete;
  SignalHandlers& operator=(const SignalHandlers&) = delete;
  ~SignalHandlers();

  // A second Ctrl-C still ends the process.
  void CatchStops();

 private:
  void Catch(SignalEffect effect, void (*handler)(int));

  SignalEffects effects_;
  std::map<int, struct sigaction> before_;
};

}  // namespace doppio
