#include "base/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

namespace doppio {
namespace {

constexpr double kSecondsBetweenDraws = 0.1;
constexpr std::string_view kEraseLine = "\r\033[K";

double SecondsIn(std::chrono::duration<double> time) { return time.count(); }

bool LocaleIsUtf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') continue;
    const std::string_view locale = value;
    return locale.ends_with("UTF-8") || locale.ends_with("utf8");
  }
  return false;
}

// The terminal behind stderr, whose last line may be a bar.
class Terminal {
 public:
  // Null unless bars are shown. It is never destroyed, since the log outlives main.
  static inline Terminal* shown = nullptr;
  static inline ProgressBar* newest_bar = nullptr;

  explicit Terminal(int device) : device_(device) {}

  void Print(std::string_view text) {
    const std::lock_guard lock(mutex_);
    in_mid_line_ = !text.ends_with('\n');
    Write((std::exchange(drawn_, false) ? std::string(kEraseLine) : "").append(text));
    if (!bar_.empty()) Redraw();
  }

  // Draws `line` as the bar, or removes the bar if `line` is null.
  void Show(const ProgressLine* line) {
    winsize size{};
    const bool known = ioctl(device_, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    const std::lock_guard lock(mutex_);
    // The last column would make some terminals wrap.
    bar_ = line != nullptr ? line->Draw((known ? size.ws_col : 80) - 1, fancy_) : "";
    if (drawn_ || !bar_.empty()) Redraw();
  }

 private:
  static void Write(std::string_view text) {
    while (!text.empty()) {
      const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) return;  // A closed terminal must not end the job.
      text.remove_prefix(written);
    }
  }

  void Redraw() {
    if (in_mid_line_) return;
    Write("\r" + bar_ + "\033[K");
    drawn_ = !bar_.empty();
  }

  const int device_;
  const bool fancy_ = LocaleIsUtf8();
  std::mutex mutex_;
  std::string bar_;
  bool drawn_ = false;
  bool in_mid_line_ = false;
};

}  // namespace

void ShowProgressBars() { ShowProgressBars(STDERR_FILENO); }

void ShowProgressBars(int terminal) {
  const char* kind = std::getenv("TERM");
  if (isatty(terminal) == 0 || kind == nullptr || std::string_view(kind) == "dumb") return;
  const auto print = [](void* /*cookie*/, const char* text, size_t size) {
    Terminal::shown->Print({text, size});
    return static_cast<ssize_t>(size);
  };
  // glibc lets a program replace stderr, so the log and all else pass through the terminal.
  FILE* stream = fopencookie(nullptr, "w", {.write = print});
  if (stream == nullptr) return;
  std::setvbuf(stream, nullptr, _IONBF, 0);
  Terminal::shown = new Terminal(terminal);
  stderr = stream;
}

double ProgressBar::FadingRatio::Add(double more_above, double more_below, double keep) {
  above = keep * above + more_above;
  below = keep * below + more_below;
  return above / below;
}

ProgressBar::ProgressBar(const Task& task)
    : line_{.task = task.name,
            .done = task.done,
            .total = task.total,
            .unit = task.images_per_step > 0 ? "images" : "steps"},
      units_per_step_(static_cast<double>(std::max<int64_t>(task.images_per_step, 1))) {
  if (Terminal::shown == nullptr) return;
  outer_ = std::exchange(Terminal::newest_bar, this);
  if (outer_ != nullptr) line_.score = outer_->line_.score;
  Terminal::shown->Show(&line_);
}

ProgressBar::~ProgressBar() {
  if (Terminal::shown == nullptr) return;
  Terminal::newest_bar = outer_;
  if (outer_ != nullptr) outer_->lap_start_ += Clock::now() - made_;
  Terminal::shown->Show(outer_ != nullptr ? &outer_->line_ : nullptr);
}

void ProgressBar::SetScore(const std::optional<ProgressLine::Score>& score) {
  line_.score = score;
  if (Terminal::newest_bar == this) Terminal::shown->Show(&line_);
}

void ProgressBar::Advance(int64_t steps, std::optional<double> loss) {
  if (Terminal::shown == nullptr) return;
  const Clock::time_point now = Clock::now();
  line_.done = std::min(line_.done + steps, line_.total);
  if (loss) line_.loss = loss_.Add(*loss, 1, /*keep=*/0.95);
  lap_steps_ += steps;
  const double lap = SecondsIn(now - lap_start_);
  if (under_way_ && lap < kSecondsBetweenDraws) return;

  const auto lap_steps = static_cast<double>(std::exchange(lap_steps_, 0));
  lap_start_ = now;
  const double rate = speed_.Add(lap_steps, std::max(lap, 1e-9), /*keep=*/0.9);
  line_.rate = rate * units_per_step_;
  // The whole run so far tells best what tests and snapshots will add.
  const auto done = static_cast<double>(line_.done - done_at_first_);
  const double pace = under_way_ && done > 0 ? SecondsIn(now - *under_way_) / done : 1 / rate;
  line_.seconds_left = pace * static_cast<double>(line_.total - line_.done);
  if (!under_way_) {
    under_way_ = now;
    done_at_first_ = line_.done;
  }
  Terminal::shown->Show(&line_);
}

}  // namespace doppio
