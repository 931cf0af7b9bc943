#include "world/supervisor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <map>
#include <optional>
#include <system_error>

#include "base/error.h"

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

// From the first failure to SIGTERM, and from that to SIGKILL.
constexpr std::chrono::seconds kGrace{3};
constexpr std::array kPassedOn = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};

// Signals come through a pipe, since a library may have started threads that do not block them.
std::array<int, 2> signal_pipe = {-1, -1};

void NoteSignal(int signal) {
  const int saved = errno;
  const auto number = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t written = write(signal_pipe[1], &number, 1);
  errno = saved;
}

Error CannotStart(int error) {
  return {"", fmt::format("cannot start a rank: {}", std::generic_category().message(error)),
          "start fewer ranks, or raise the limits that ulimit -a shows"};
}

std::vector<char*> Pointers(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = const_cast<char*>(texts[i].c_str());
  return pointers;
}

class Supervisor {
 public:
  explicit Supervisor(std::chrono::milliseconds timeout) : timeout_(timeout) {
    if (pipe2(signal_pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw CannotStart(errno);
    Catch(SIGCHLD);
    for (const int signal : kPassedOn) {
      struct sigaction before {};
      sigaction(signal, nullptr, &before);
      if (before.sa_handler != SIG_IGN) Catch(signal);  // What nohup ignores stays ignored.
    }
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  ~Supervisor() {
    SendToAll(SIGKILL);
    for (const auto& [pid, child] : running_) waitpid(pid, nullptr, 0);
    for (const int signal : caught_) std::signal(signal, SIG_DFL);
    for (const int end : signal_pipe) close(end);
  }

  void Start(const ChildCommand& command, int child) {
    const std::vector<char*> words = Pointers(command.words);
    const std::vector<char*> environment = Pointers(command.environment);
    // Until the child has dropped our handlers, a signal for it would come back through the pipe.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == 0) {
      Detach(parent, command.output);
      pthread_sigmask(SIG_SETMASK, &before, nullptr);
      execve(words[0], words.data(), environment.data());
      _exit(kCannotExecute);
    }
    const int error = errno;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (pid < 0) throw CannotStart(error);
    running_[pid] = {.index = child};
  }

  Supervision Wait() {
    for (Reap(); !running_.empty(); Reap()) {
      if (Clock::now() >= Deadline()) Dismiss();
      pollfd signals{signal_pipe[0], POLLIN, 0};
      poll(&signals, 1, MillisecondsLeft());
      for (char signal = 0; read(signal_pipe[0], &signal, 1) == 1;) PassOn(signal);
    }
    return result_;
  }

 private:
  static constexpr int kCannotExecute = 127;  // As in a shell.
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  struct Child {
    int index = 0;
    std::optional<Clock::time_point> frozen_since;
  };

  void Catch(int signal) {
    struct sigaction action {};
    action.sa_handler = NoteSignal;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
    caught_.push_back(signal);
  }

  // In the child, so it makes system calls only.
  void Detach(pid_t parent, int output) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kCannotExecute);
    // Outside the terminal's process group it gets Ctrl-C once, from us, and may still write there.
    setpgid(0, 0);
    std::signal(SIGTTOU, SIG_IGN);
    for (const int signal : caught_) std::signal(signal, SIG_DFL);
    if (output < 0) return;
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
  }

  void SendToAll(int signal) const {
    for (const auto& [pid, child] : running_) kill(pid, signal);
  }

  void PassOn(int signal) {
    if (signal == SIGCHLD) return;
    SendToAll(signal);
    result_.passed_on.insert(signal);
    if (signal == SIGTSTP) raise(SIGSTOP);
  }

  void Reap() {
    for (auto entry = running_.begin(); entry != running_.end();) {
      entry = HasEnded(entry->first, entry->second) ? running_.erase(entry) : std::next(entry);
    }
  }

  bool HasEnded(pid_t pid, Child& child) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG | WUNTRACED | WCONTINUED) <= 0) return false;
    if (WIFSTOPPED(status)) child.frozen_since = Clock::now();
    if (WIFCONTINUED(status)) child.frozen_since.reset();
    if (WIFSTOPPED(status) || WIFCONTINUED(status)) return false;
    const ChildEnd end{child.index, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                       WIFSIGNALED(status) ? WTERMSIG(status) : 0, dismissing_,
                       dismissing_ && child.frozen_since};
    result_.ends.push_back(end);
    if (result_.passed_on.contains(end.signal)) result_.stop_signal = end.signal;
    if (end.failed() && deadline_ == kNever) deadline_ = Clock::now() + kGrace;
    return true;
  }

  // A frozen rank is not woken: the job has gone on to its end without it.
  void Dismiss() {
    for (const auto& [pid, child] : running_) {
      kill(pid, dismissing_ || child.frozen_since ? SIGKILL : SIGTERM);
    }
    dismissing_ = true;
    deadline_ = Clock::now() + kGrace;
  }

  // If all ranks of this node are frozen, none fails by itself.
  Clock::time_point Deadline() const {
    Clock::time_point deadline = deadline_;
    for (const auto& [pid, child] : running_) {
      if (dismissing_ || !child.frozen_since) continue;
      deadline = std::min(deadline, *child.frozen_since + timeout_ + kGrace);
    }
    return deadline;
  }

  int MillisecondsLeft() const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(Deadline() - Clock::now());
    return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
  }

  std::chrono::milliseconds timeout_;
  std::vector<int> caught_;
  std::map<pid_t, Child> running_;
  Clock::time_point deadline_ = kNever;
  bool dismissing_ = false;
  Supervision result_;
};

}  // namespace

Supervision Supervise(const std::vector<ChildCommand>& commands,
                      std::chrono::milliseconds timeout) {
  Supervisor supervisor(timeout);
  for (int child = 0; child < std::ssize(commands); ++child) {
    supervisor.Start(commands[child], child);
  }
  return supervisor.Wait();
}

}  // namespace doppio
