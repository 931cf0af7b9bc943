#include "comm/transport/gather_scatter.h"

#include <cstdint>

#include "comm/transport/socket.h"

namespace doppio {
namespace {

// `texts[i]` goes to rank `first + i`.
void SendTexts(Communicator& communicator, std::span<const std::string> texts, int first) {
  std::vector<uint64_t> lengths(texts.size());
  for (int i = 0; i < std::ssize(texts); ++i) {
    lengths[i] = texts[i].size();
    communicator.StartSend(BytesOf(lengths[i]), first + i);
    communicator.StartSend(std::as_bytes(std::span(texts[i])), first + i);
  }
  communicator.WaitForTransfers();
}

void ReceiveTexts(Communicator& communicator, std::span<std::string> texts, int first) {
  std::vector<uint64_t> lengths(texts.size());
  for (int i = 0; i < std::ssize(texts); ++i) {
    communicator.StartReceive(BytesOf(lengths[i]), first + i);
  }
  communicator.WaitForTransfers();
  for (int i = 0; i < std::ssize(texts); ++i) {
    texts[i].resize(lengths[i]);
    communicator.StartReceive(std::as_writable_bytes(std::span(texts[i])), first + i);
  }
  communicator.WaitForTransfers();
}

}  // namespace

std::vector<std::string> GatherTexts(Communicator& communicator, const std::string& text) {
  if (communicator.rank() != 0) {
    SendTexts(communicator, {&text, 1}, 0);
    return {};
  }
  std::vector<std::string> texts(communicator.size());
  texts[0] = text;
  ReceiveTexts(communicator, std::span(texts).subspan(1), 1);
  return texts;
}

std::string ScatterTexts(Communicator& communicator, const std::vector<std::string>& texts) {
  if (communicator.rank() == 0) {
    SendTexts(communicator, std::span(texts).subspan(1), 1);
    return texts[0];
  }
  std::string text;
  ReceiveTexts(communicator, {&text, 1}, 0);
  return text;
}

}  // namespace doppio
