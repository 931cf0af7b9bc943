#include "comm/liveness/link_survey.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <span>
#include <string>

#include "base/buffer.h"
#include "comm/control.h"
#include "comm/team.h"
#include "comm/transport/communicator.h"

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

// Other load only ever makes a transfer slower, so every figure is the best of several.
constexpr int kPings = 16;
constexpr int kTransfers = 3;
// A transfer doubles until it lasts long enough to time, so slow links cost no more than fast ones.
constexpr int64_t kLeastBytes = 32 << 10;
constexpr int64_t kMostBytes = 16 << 20;
constexpr double kEnoughSeconds = 0.04;
// A busy host delays a message by a few time slices, whatever the link.
constexpr double kHarmlessLatency = 0.01;
constexpr int kSoloTries = 3;
constexpr size_t kMostNamed = 8;

// One end of a link. The driver announces each message's size, and the other end answers it.
class Probe {
 public:
  Probe(Communicator& communicator, int peer, const Buffer& buffer)
      : communicator_(communicator), peer_(peer), buffer_(buffer.As<std::byte>()) {}

  // Both ends get the result.
  Link Measure() {
    const int rank = communicator_.rank();
    Link own{std::min(rank, peer_), std::max(rank, peer_)};
    if (rank > peer_) Answer();
    Drive(own);
    if (rank < peer_) Answer();
    Link theirs;
    communicator_.StartSend(BytesOf(own), peer_);
    Receive(BytesOf(theirs));
    return {own.one, own.other, std::min(own.latency, theirs.latency),
            std::min(own.rate, theirs.rate)};
  }

 private:
  static constexpr int64_t kDone = -1;

  template <typename Value>
  static std::span<std::byte> BytesOf(Value& value) {
    return std::as_writable_bytes(std::span(&value, 1));
  }

  void Send(std::span<const std::byte> bytes) {
    communicator_.StartSend(bytes, peer_);
    communicator_.WaitForTransfers();
  }

  void Receive(std::span<std::byte> bytes) {
    communicator_.StartReceive(bytes, peer_);
    communicator_.WaitForTransfers();
  }

  // Seconds from sending `bytes` until the answer.
  double Time(int64_t bytes) {
    const Clock::time_point start = Clock::now();
    int64_t answer = 0;
    communicator_.StartSend(BytesOf(bytes), peer_);
    if (bytes > 0) communicator_.StartSend(buffer_.first(bytes), peer_);
    Receive(BytesOf(answer));
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  void Drive(Link& link) {
    double round_trip = std::numeric_limits<double>::max();
    for (int ping = 0; ping < kPings; ++ping) round_trip = std::min(round_trip, Time(0));
    link.latency = round_trip / 2;
    const double enough = std::max(kEnoughSeconds, 10 * round_trip);
    int64_t bytes = kLeastBytes;
    for (int timed = 0; timed < kTransfers; ++timed) {
      double seconds = Time(bytes);
      while (seconds < enough && bytes < kMostBytes) {
        bytes *= 2;
        timed = 0;
        seconds = Time(bytes);
      }
      const double rate = static_cast<double>(bytes) / seconds;
      link.rate = timed == 0 ? rate : std::max(link.rate, rate);
    }
    int64_t done = kDone;
    Send(BytesOf(done));
  }

  void Answer() {
    int64_t bytes = 0;
    for (Receive(BytesOf(bytes)); bytes != kDone; Receive(BytesOf(bytes))) {
      if (bytes > 0) Receive(buffer_.first(std::min(bytes, kMostBytes)));
      Send(BytesOf(bytes));
    }
  }

  Communicator& communicator_;
  int peer_;
  std::span<std::byte> buffer_;
};

void AddLink(const Link& link, control::Links& links) {
  control::Links::Link& message = *links.add_link();
  message.set_one(link.one);
  message.set_other(link.other);
  message.set_latency(link.latency);
  message.set_rate(link.rate);
}

double Median(std::vector<double> values, bool upper) {
  std::ranges::sort(values);
  return values[(values.size() - (upper ? 0 : 1)) / 2];
}

class Surveyor {
 public:
  explicit Surveyor(Team& team)
      : team_(team), leads_(team.world().host_rank == 0), buffer_(leads_ ? kMostBytes : 1) {}

  std::vector<Link> MeasureAll() {
    const std::vector<int> leaders = FindLeaders();
    const int host = static_cast<int>(std::ranges::find(leaders, team_.rank()) - leaders.begin());
    control::Links found;
    for (int round = 0; round < RoundsFor(team_.hosts()); ++round) {
      const auto partner = leads_ ? PartnerOf(host, round, team_.hosts()) : std::nullopt;
      Meet(partner ? std::optional(leaders[*partner]) : std::nullopt, found);
    }
    return Collect(found);
  }

  // Measures the link that rank 0 names while all others are idle, and keeps the better figures in
  // it. Returns false, on all ranks, if it names none.
  bool MeasureAlone(Link* link) {
    std::array ends = {link != nullptr ? link->one : 0, link != nullptr ? link->other : 0};
    team_.Broadcast(std::as_writable_bytes(std::span(ends)));
    if (ends[0] == ends[1]) return false;
    const bool is_end = std::ranges::count(ends, team_.rank()) > 0;
    const auto peer = is_end ? std::optional(ends[0] + ends[1] - team_.rank()) : std::nullopt;
    control::Links found;
    Meet(peer, found);
    const std::vector<Link> again = Collect(found);
    if (link == nullptr) return true;
    link->latency = std::min(link->latency, again[0].latency);
    link->rate = std::max(link->rate, again[0].rate);
    return true;
  }

 private:
  // Returns the first ranks of all hosts on each of them, and nothing on the other ranks.
  std::vector<int> FindLeaders() {
    const std::string own = leads_ ? SerializeNumbers({team_.rank()}) : "";
    return ParseNumbers(team_.Negotiate(own, [](const std::vector<std::string>& texts) {
      std::vector<int> leaders;
      for (const std::string& text : texts) {
        std::ranges::copy(ParseNumbers(text), std::back_inserter(leaders));
      }
      std::vector<std::string> replies(texts.size());
      for (const int leader : leaders) replies.at(leader) = SerializeNumbers(leaders);
      return replies;
    }));
  }

  // Runs one round, in which this rank may be idle. The lower end adds the link to `found`.
  void Meet(std::optional<int> peer, control::Links& found) {
    team_.RunTransfers([&](Communicator& communicator) {
      if (!peer) return;
      const Link link = Probe(communicator, *peer, buffer_).Measure();
      if (link.one == team_.rank()) AddLink(link, found);
    });
  }

  std::vector<Link> Collect(const control::Links& found) {
    std::vector<Link> links;
    for (const std::string& text : team_.Gather(found.SerializeAsString())) {
      const auto theirs = ParseControl<control::Links>(text);
      for (const auto& link : theirs.link()) {
        links.push_back({link.one(), link.other(), link.latency(), link.rate()});
      }
    }
    std::ranges::sort(links, {}, [](const Link& link) { return std::pair(link.one, link.other); });
    return links;
  }

  Team& team_;
  bool leads_;
  Buffer buffer_;
};

// Rank 0's choice of what to measure again: pairs that ran side by side may have slowed each other.
class Suspects {
 public:
  Suspects(LinkSurvey& survey, int ratio) : survey_(survey), ratio_(ratio) {}

  // Null once the survey's verdict is final.
  Link* Next() {
    if (survey_.links.empty()) return nullptr;
    const Link typical = TypicalOf(survey_.links);
    survey_.slow.clear();
    std::vector<Link*> open;
    for (Link& link : survey_.links) {
      if (!IsSlow(link, typical, ratio_)) continue;
      if (tries_[&link] == kSoloTries) {
        survey_.slow.push_back(link);
      } else {
        open.push_back(&link);
      }
    }
    std::ranges::sort(survey_.slow, {}, &Link::rate);
    survey_.unconfirmed = static_cast<int>(open.size());
    if (open.empty() || survey_.slow.size() >= kMostNamed) return nullptr;
    Link* const next = *std::ranges::min_element(
        open, {}, [this](const Link* link) { return std::pair(-tries_[link], link->rate); });
    ++tries_[next];
    return next;
  }

 private:
  LinkSurvey& survey_;
  int ratio_;
  std::map<const Link*, int> tries_;
};

}  // namespace

Link TypicalOf(const std::vector<Link>& links) {
  std::map<int, Link> best;
  for (const Link& link : links) {
    for (const int end : {link.one, link.other}) {
      Link& own = best.try_emplace(end, link).first->second;
      own.latency = std::min(own.latency, link.latency);
      own.rate = std::max(own.rate, link.rate);
    }
  }
  std::vector<double> latencies;
  std::vector<double> rates;
  for (const auto& [end, link] : best) {
    latencies.push_back(link.latency);
    rates.push_back(link.rate);
  }
  return {.latency = Median(latencies, /*upper=*/false), .rate = Median(rates, /*upper=*/true)};
}

bool IsSlow(const Link& link, const Link& typical, int ratio) {
  if (ratio == 0) return false;
  return link.rate * ratio < typical.rate ||
         link.latency > std::max(typical.latency * ratio, typical.latency + kHarmlessLatency);
}

int RoundsFor(int hosts) { return hosts < 2 ? 0 : hosts - 1 + hosts % 2; }

// In round r, hosts a and b meet if a + b = r, modulo the odd number of rounds. That leaves one
// host over, which rests, or meets the last host if their number is even.
std::optional<int> PartnerOf(int host, int round, int hosts) {
  const int rounds = RoundsFor(hosts);
  if (host == rounds) return (round % 2 == 0 ? round : round + rounds) / 2;
  const int partner = (round + rounds - host) % rounds;
  if (partner != host) return partner;
  return hosts > rounds ? std::optional(rounds) : std::nullopt;
}

LinkSurvey SurveyLinks(Team& team, int slow_ratio) {
  if (team.hosts() == 1) return {};
  Surveyor surveyor(team);
  LinkSurvey survey{.links = surveyor.MeasureAll()};
  Suspects suspects(survey, slow_ratio);
  while (surveyor.MeasureAlone(suspects.Next())) {
  }
  return survey;
}

}  // namespace doppio
