// A client of PMI-1, the line protocol of Hydra and of srun --mpi=pmi2.
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "comm/join/rendezvous.h"
#include "comm/transport/socket.h"
#include "world/wording.h"

namespace doppio {
namespace {

// In hexadecimal digits and with its mark, this fits the 256 bytes that any launcher allows.
constexpr size_t kPieceBytes = 120;
constexpr char kMoreFollows = '+';
constexpr char kLastPiece = '.';
constexpr size_t kLongestLine = 4096;

std::string ToHex(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return digits;
}

std::string FromHex(std::string_view digits) {
  std::string bytes;
  for (; digits.size() >= 2; digits.remove_prefix(2)) {
    uint8_t byte = 0;
    const std::string_view pair = digits.substr(0, 2);
    std::from_chars(pair.data(), pair.data() + pair.size(), byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

class PmiRendezvous final : public Rendezvous {
 public:
  // The launcher's own descriptor stays open until we exit: to close it unfinalized ends the job.
  explicit PmiRendezvous(const RendezvousOptions& options)
      : options_(options), socket_(fcntl(options.world.pmi_descriptor, F_DUPFD_CLOEXEC, 0)) {
    Ask("init pmi_version=1 pmi_subversion=1");
    space_ = Ask("get_my_kvsname")["kvsname"];
  }

  std::vector<std::string> Gather(const std::string& text) override {
    ++turn_;
    const World& world = options_.world;
    if (world.rank != 0) Put(world.rank, text);
    Ask("barrier_in");
    if (world.rank != 0) return {};
    std::vector<std::string> texts = {text};
    for (int rank = 1; rank < world.size; ++rank) texts.push_back(Get(rank));
    return texts;
  }

  std::string Scatter(const std::vector<std::string>& texts) override {
    ++turn_;
    const World& world = options_.world;
    if (broken_) return texts[0];
    for (int rank = 1; rank < std::ssize(texts); ++rank) Put(rank, texts[rank]);
    Ask("barrier_in");
    return world.rank == 0 ? texts[0] : Get(world.rank);
  }

  void Close() override {
    try {
      Ask("finalize");
    } catch (const Error&) {
      return;  // A launcher that has gone needs no farewell.
    }
  }

 private:
  std::string KeyOf(int rank, int piece) const {
    return fmt::format("kvsname={} key=doppio-{}-{}-{}", space_, turn_, rank, piece);
  }

  void Put(int rank, std::string_view text) {
    for (int piece = 0; piece == 0 || !text.empty(); ++piece) {
      const std::string digits = ToHex(text.substr(0, kPieceBytes));
      text.remove_prefix(std::min(text.size(), kPieceBytes));
      Ask(fmt::format("put {} value={}{}", KeyOf(rank, piece), digits,
                      text.empty() ? kLastPiece : kMoreFollows));
    }
  }

  std::string Get(int rank) {
    std::string text;
    for (int piece = 0;; ++piece) {
      const std::string value = Ask("get " + KeyOf(rank, piece))["value"];
      text += FromHex(value);
      if (!value.ends_with(kMoreFollows)) return text;
    }
  }

  // The fields of the launcher's reply.
  std::map<std::string, std::string> Ask(const std::string& command) {
    const std::string reply = Converse(command);
    std::map<std::string, std::string> fields;
    for (const std::string& word : Split(reply, ' ')) {
      const size_t equals = word.find('=');
      if (equals != std::string::npos) fields[word.substr(0, equals)] = word.substr(equals + 1);
    }
    if (fields.contains("rc") && fields["rc"] != "0") Fail(fmt::format("it said \"{}\"", reply));
    return fields;
  }

  std::string Converse(const std::string& command) {
    const Deadline deadline = After(options_.timeout);
    const std::string request = fmt::format("cmd={}\n", command);
    std::string line;
    try {
      socket_.Send(std::as_bytes(std::span(request)), deadline);
      for (char letter = 0; line.size() < kLongestLine; line += letter) {
        socket_.Receive(BytesOf(letter), deadline);
        if (letter == '\n') break;
      }
    } catch (const SocketError& error) {
      Fail(error.Is(std::errc::timed_out)
               ? fmt::format("not all {} ranks came within {}", options_.world.size,
                             InSeconds(options_.timeout))
               : error.what());
    }
    return line;
  }

  [[noreturn]] void Fail(const std::string& cause) {
    broken_ = true;
    const World& world = options_.world;
    throw Error("PMI_FD",
                fmt::format("rank {} of {} on {} cannot meet the others through {}: {}", world.rank,
                            world.size, world.host, LauncherName(world.launcher), cause),
                "let the launcher start the program on every rank, once and with its descriptors, "
                "or raise --connect_timeout");
  }

  RendezvousOptions options_;
  Socket socket_;
  std::string space_;
  int turn_ = 0;
  bool broken_ = false;
};

}  // namespace

std::unique_ptr<Rendezvous> MeetOverPmi(const RendezvousOptions& options) {
  return std::make_unique<PmiRendezvous>(options);
}

}  // namespace doppio
