#include "comm/lifeline.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "comm/join/wording.h"
#include "comm/pack.h"
#include "comm/watchdog.h"

namespace doppio {
namespace {

using std::chrono::milliseconds;

// A frame is a kind, the length of a note, and the note. That of a beat is its Progress.
constexpr char kBeat = 'B';
constexpr char kNote = 'N';
constexpr char kGoodbye = 'G';
constexpr char kDismissal = 'D';
constexpr size_t kHeaderBytes = 1 + sizeof(uint16_t);

constexpr milliseconds kLongestInterval{250};
// To close with a beat unread would reset the connection, which can destroy our last notes. So
// the neighbour closes first, if it does so this soon.
constexpr milliseconds kTimeForGoodbye{500};

std::string Frame(char kind, const std::string& note = "") {
  return kind + Pack(static_cast<uint16_t>(note.size())) + note;
}

}  // namespace

std::vector<int> NeighboursInTree(int rank, int size) {
  std::vector<int> neighbours;
  if (rank > 0) neighbours.push_back(ParentInTree(rank));
  const int64_t first = int64_t{rank} * kLifelineFanOut + 1;
  for (int64_t child = first; child < std::min<int64_t>(first + kLifelineFanOut, size); ++child) {
    neighbours.push_back(static_cast<int>(child));
  }
  return neighbours;
}

int CountInBranch(int rank, int size) {
  int64_t count = 0;
  for (int64_t first = rank, width = 1; first < size; width *= kLifelineFanOut) {
    count += std::min(width, size - first);
    first = first * kLifelineFanOut + 1;
  }
  return static_cast<int>(count);
}

Lifeline::Lifeline(std::vector<Neighbour> neighbours, milliseconds timeout, Listener& listener)
    : timeout_(timeout),
      interval_(std::clamp(timeout / 8, milliseconds(1), kLongestInterval)),
      listener_(listener),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  PCHECK(stop_.is_open());
  for (Neighbour& neighbour : neighbours) lines_.push_back({.neighbour = std::move(neighbour)});
  thread_ = std::thread([this] { Run(); });
}

Lifeline::~Lifeline() {
  for (const Line& line : lines_) Send(line, Frame(kGoodbye));
  const Deadline deadline = After(kTimeForGoodbye);
  for (const Line& line : lines_) {
    try {
      // What it still says is of no interest, unless that is its own goodbye.
      for (std::string unread = line.unread; line.neighbour.socket.is_open();) {
        char next = 0;
        line.neighbour.socket.Receive(BytesOf(next), deadline);
        unread += next;
        if (unread.ends_with(Frame(kGoodbye))) break;
      }
    } catch (const SocketError&) {
      continue;
    }
  }
}

void Lifeline::Hush() {
  eventfd_write(stop_.descriptor(), 1);
  thread_.join();
}

void Lifeline::Post(const std::string& note, int to) {
  CHECK_LE(note.size(), UINT16_MAX);
  for (const Line& line : lines_) {
    if (line.neighbour.rank == to) Send(line, Frame(kNote, note));
  }
}

void Lifeline::Run() {
  for (Deadline next_beat = After(interval_);;) {
    std::vector<pollfd> entries = {{stop_.descriptor(), POLLIN, 0}};
    for (const Line& line : lines_)
      entries.push_back({line.neighbour.socket.descriptor(), POLLIN, 0});
    poll(entries.data(), entries.size(), MillisecondsUntil(next_beat));
    if (entries[0].revents != 0) return;
    for (size_t i = 0; i < lines_.size(); ++i) {
      if (entries[i + 1].revents != 0) Read(lines_[i]);
    }
    if (MillisecondsUntil(next_beat) > 0) continue;
    Beat();
    next_beat = After(interval_);
  }
}

void Lifeline::Read(Line& line) {
  std::array<char, 1024> arrived{};
  try {
    line.unread.append(arrived.data(), line.neighbour.socket.ReceiveSome(
                                           std::as_writable_bytes(std::span(arrived))));
  } catch (const SocketError& error) {
    Cut(line, error.Is(std::errc::timed_out) ? End::kSilent : End::kClosed);
    return;
  }
  LOG_IF(WARNING, std::exchange(line.warned, false))
      << fmt::format("Rank {} on {} answers again", line.neighbour.rank, line.neighbour.host);
  line.silence = {};
  while (line.unread.size() >= kHeaderBytes) {
    const char kind = line.unread[0];
    const size_t length = Unpack<uint16_t>(std::string_view(line.unread).substr(1));
    if (line.unread.size() < kHeaderBytes + length) break;
    if (kind == kGoodbye) {
      Cut(line, End::kLeft);
      return;
    }
    if (kind == kDismissal) {
      Cut(line, End::kDismissed);
      return;
    }
    const std::string note = line.unread.substr(kHeaderBytes, length);
    if (kind == kNote) listener_.OnNote(line.neighbour.rank, note);
    if (kind == kBeat) line.neighbour.last_seen = Unpack<Progress>(note);
    line.unread.erase(0, kHeaderBytes + length);
  }
}

// Silence is counted in our own beats, so that a job that was suspended as a whole goes on.
void Lifeline::Beat() {
  const Progress own = CurrentProgress();
  listener_.OnBeat(own, interval_);
  for (Line& line : lines_) {
    if (!line.neighbour.socket.is_open()) continue;
    Send(line, Frame(kBeat, Pack(own)));
    const milliseconds silence = std::exchange(line.silence, line.silence + interval_);
    if (silence >= timeout_) {
      Send(line, Frame(kDismissal));  // So that it does not blame us if it wakes.
      Cut(line, End::kSilent);
    } else if (silence >= WarningTime(timeout_) && !line.warned) {
      line.warned = true;
      LOG(WARNING) << fmt::format("Rank {} on {} has been silent for {}; the job ends after {}",
                                  line.neighbour.rank, line.neighbour.host, InSeconds(silence),
                                  InSeconds(timeout_));
    }
  }
}

void Lifeline::Cut(Line& line, End end) {
  {
    const std::lock_guard lock(mutex_);
    line.neighbour.socket = Socket();
  }
  listener_.OnEnd(line.neighbour, end);
}

void Lifeline::Send(const Line& line, const std::string& frame) {
  const std::lock_guard lock(mutex_);
  if (!line.neighbour.socket.is_open()) return;
  try {
    line.neighbour.socket.Send(std::as_bytes(std::span(frame)), Deadline());
  } catch (const SocketError&) {
    return;  // Reading finds out why.
  }
}

}  // namespace doppio
