#include "report/caffe_log.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/text.h"

namespace doppio {
namespace {

// Takes `lead` off the text, if it starts with it.
bool Skip(std::string_view& text, std::string_view lead) {
  if (!text.starts_with(lead)) return false;
  text.remove_prefix(lead.size());
  return true;
}

std::optional<double> NumberAfter(std::string_view text, std::string_view lead) {
  const size_t found = text.find(lead);
  if (found == std::string_view::npos) return std::nullopt;
  text.remove_prefix(found + lead.size());
  return ParseNumber(text.substr(0, text.find_first_of(" \t,;%/()\033")));
}

// The train net, from the lines with which Caffe sets up its layers. Doppio has no such lines.
class LoggedNet {
 public:
  void Read(std::string_view text) {
    if (Skip(text, "name: \"")) {
      echoed_name_ = text.substr(0, text.rfind('"'));
    } else if (Skip(text, "type: \"")) {
      types_.try_emplace(echoed_name_, text.substr(0, text.rfind('"')));
    } else if (text.starts_with("Network initialization done")) {
      is_whole_ = !layers_.empty();
    } else if (!is_whole_ && Skip(text, "Creating Layer ")) {
      layers_.push_back({std::string(text), types_[std::string(text)]});
    } else if (!is_whole_ && !layers_.empty()) {
      ReadBlob(text, layers_.back());
    }
  }

  // Returns the layers, without the Split layers that Caffe has added.
  std::vector<DrawnLayer> layers() const {
    std::vector<DrawnLayer> written;
    std::map<std::string, std::string> originals;
    for (DrawnLayer layer : layers_) {
      for (std::string& bottom : layer.bottoms) {
        if (originals.contains(bottom)) bottom = originals[bottom];
      }
      if (layer.name.ends_with("_split") && layer.bottoms.size() == 1) {
        for (const std::string& top : layer.tops) originals[top] = layer.bottoms[0];
      } else {
        written.push_back(std::move(layer));
      }
    }
    return written;
  }

 private:
  static void ReadBlob(std::string_view text, DrawnLayer& layer) {
    if (Skip(text, layer.name + " <- ")) {
      layer.bottoms.emplace_back(text);
    } else if (Skip(text, layer.name + " -> ")) {
      layer.tops.emplace_back(text.substr(0, text.rfind(" (in-place)")));
    } else if (layer.shape.empty() && Skip(text, "Top shape: ")) {
      for (const std::string& extent : Split(text.substr(0, text.find('(')), ' ')) {
        layer.shape += (layer.shape.empty() ? "" : "x") + extent;
      }
    }
  }

  std::vector<DrawnLayer> layers_;
  std::map<std::string, std::string> types_;  // By name, from the echo of the prototxt.
  std::string echoed_name_;
  bool is_whole_ = false;
};

class LogReader {
 public:
  void Read(std::string_view line) {
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    const std::string_view text = TakePrefix(line);
    if (text.starts_with("Iteration ")) {
      ReadIteration(text);
    } else if (text.starts_with("Train net output #") || text.starts_with("Test net output #")) {
      ReadOutput(text);
    } else if (text.starts_with("Speed: ")) {
      ReadSpeed(text);
    } else {
      net_.Read(text);
    }
  }

  RunRecord Finish() && {
    AddOutputs();
    AddSpeedsFromClock();
    if (has_speed_) run_.ranks = {time_};
    run_.layers = net_.layers();
    return std::move(run_);
  }

 private:
  // Returns `line` without glog's prefix, "I0131 14:05:09.123456 4321 solver.cc:172] ", and
  // whatever a launcher has put before that.
  std::string_view TakePrefix(std::string_view line) {
    const size_t place = line.find(".c");
    const size_t end = line.find("] ", place);
    if (end != std::string_view::npos) {
      NoteTime(line.substr(0, place));
      line.remove_prefix(end + 2);
    }
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    // A tag in brackets is Intel Caffe's rank or NVIDIA Caffe's device.
    const size_t tag = line.starts_with('[') ? line.find("] ") : std::string_view::npos;
    return tag == std::string_view::npos ? line : line.substr(tag + 2);
  }

  void NoteTime(std::string_view prefix) {
    const size_t dot = prefix.rfind('.');
    if (dot == std::string_view::npos || dot < 8 || prefix[dot - 3] != ':') return;
    const auto hours = ParseNumber(prefix.substr(dot - 8, 2));
    const auto minutes = ParseNumber(prefix.substr(dot - 5, 2));
    const auto seconds = ParseNumber(prefix.substr(dot - 2, 9));
    if (!hours || !minutes || !seconds || !std::isfinite(*seconds)) return;
    constexpr double kDay = 24 * 3600;
    const double now = (*hours * 60 + *minutes) * 60 + *seconds;
    // Ranks may be a little out of order; anything earlier still is the next day.
    if (time_of_day_) clock_ += now - *time_of_day_ + (now < *time_of_day_ - 60 ? kDay : 0);
    time_of_day_ = now;
  }

  void ReadIteration(std::string_view text) {
    const std::optional<double> number = NumberAfter(text, "Iteration ");
    const std::optional<double> test_net = NumberAfter(text, "Testing net (#");
    const std::optional<double> loss = NumberAfter(text, ", loss = ");
    const std::optional<double> rate = NumberAfter(text, ", lr = ");
    const bool tests = text.find(", Testing net") != std::string_view::npos;
    const bool counts = number && *number >= 0 && *number < 1e15;
    if (!counts || (!tests && !loss && !rate)) return;
    AddOutputs();
    const auto iteration = static_cast<int64_t>(*number);
    if (iteration < iteration_) run_.metrics.Rewind(iteration);
    iteration_ = iteration;
    if (tests) test_net_ = test_net && std::abs(*test_net) < 1e6 ? static_cast<int>(*test_net) : 0;
    if (time_of_day_) run_.metrics.Add(iteration, {{Metrics::kSeconds, clock_}});
    if (loss) run_.metrics.Add(iteration, {{Metrics::kLoss, *loss}});
    if (rate) run_.metrics.Add(iteration, {{Metrics::kRate, *rate}});
  }

  void ReadOutput(std::string_view text) {
    const size_t name = text.find(": ");
    const size_t equals = text.rfind(" = ", text.rfind(" (* "));
    if (name == std::string_view::npos || equals == std::string_view::npos || equals < name + 2)
      return;
    const std::optional<double> value = NumberAfter(text.substr(equals), " = ");
    const bool is_test = text.starts_with("Test");
    // A first output that comes again is that of another rank, or of another kind of net.
    if (is_test != outputs_are_tests_ || text.substr(0, name).ends_with("#0")) AddOutputs();
    outputs_are_tests_ = is_test;
    if (value) outputs_.push_back({std::string(text.substr(name + 2, equals - name - 2)), *value});
  }

  void AddOutputs() {
    const std::optional<int> net = outputs_are_tests_ ? std::optional(test_net_) : std::nullopt;
    run_.metrics.Add(iteration_, Metrics::OfOutputs(net, std::exchange(outputs_, {})));
  }

  void ReadSpeed(std::string_view text) {
    const std::optional<double> speed = NumberAfter(text, "Speed: ");
    if (!speed) return;
    const bool images = text.find("images/s") != std::string_view::npos;
    run_.metrics.Add(iteration_, {{images ? "images_per_second" : "batches_per_second", *speed}});
    has_speed_ = true;
    const auto share = [&](const std::string& what) {
      return NumberAfter(text, what + " at most ")
          .value_or(NumberAfter(text, what + " ").value_or(0));
    };
    const double data = share(", waiting for data");
    const double communication = share(", communication");
    const double weight = time_of_day_ ? clock_ - std::exchange(last_speed_, clock_) : 1;
    time_.waiting_for_data += weight * data;
    time_.communication += weight * communication;
    time_.compute += weight * (100 - data - communication);
  }

  void AddSpeedsFromClock() {
    const Metrics::Values seconds = run_.metrics[Metrics::kSeconds];
    const Metrics::Values losses = run_.metrics[Metrics::kLoss];
    std::optional<int64_t> last;
    for (const auto& [iteration, loss] : losses) {
      if (!seconds.contains(iteration)) continue;
      const double lap = last ? seconds.at(iteration) - seconds.at(*last) : 0;
      if (lap > 0)
        run_.metrics.Add(iteration, {{Metrics::kIterationSpeed, (iteration - *last) / lap}});
      last = iteration;
    }
  }

  RunRecord run_;
  LoggedNet net_;
  int64_t iteration_ = 0;
  int test_net_ = 0;
  // The outputs that have been read but not yet added to the metrics.
  std::vector<Reading> outputs_;
  bool outputs_are_tests_ = false;
  std::optional<double> time_of_day_;
  double clock_ = 0;  // The seconds since the log's first line.
  double last_speed_ = 0;
  bool has_speed_ = false;
  RankTime time_{"all ranks"};
};

}  // namespace

RunRecord ReadCaffeLog(const InputFile& log) {
  std::string text = log.content;
  std::erase(text, '\0');  // This also decodes the UTF-16 that PowerShell makes of a pipe.
  std::string_view rest = text;
  for (const std::string_view mark : {"\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"}) Skip(rest, mark);
  LogReader reader;
  while (!rest.empty()) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    reader.Read(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  RunRecord run = std::move(reader).Finish();
  if (!run.metrics.columns().empty()) return run;
  throw log.Fault(
      "it has no line such as \"Iteration 100, loss = 0.5\"",
      "give the log of caffe train, which goes to stderr: caffe train ... 2>&1 | tee LOG");
}

}  // namespace doppio
