#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/random.h"
#include "format/io/file_kind.h"
#include "format/io/seal.h"

namespace doppio::test {

// `content` with one to three bytes replaced, inserted or removed. New bytes come from `alphabet`,
// or are any if it is empty.
inline std::string Mutate(std::string content, uint64_t seed, std::string_view alphabet = "") {
  for (uint64_t edit = 0; edit <= seed % 3; ++edit) {
    const RandomStream random = RandomStream(seed).Fork(edit);
    const size_t at = random.Below(0, content.size());
    const char byte = alphabet.empty() ? static_cast<char>(random.Bits(1))
                                       : alphabet[random.Below(1, alphabet.size())];
    const uint64_t kind = random.Below(2, 4);
    content.replace(at, kind == 0 ? 0 : 1, kind == 1 ? 0 : 1, byte);
  }
  return content;
}

// One of our snapshot files as Caffe would write it, so that damage gets past the checksum.
inline std::string Unsealed(const std::string& content) {
  return IsHdf5(content) ? std::string(TrimHdf5(content)) : content.substr(kSealBytes);
}

}  // namespace doppio::test
