#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/session.h"
#include "support/store_builder.h"

namespace doppio::test {

// On the device on which TinyJob runs `caffe`.
inline api::SessionOptions TestSession(api::Logging logging = api::Logging::kWarnings) {
  const char* flags = std::getenv("DOPPIO_TEST_FLAGS");
  const bool gpu = flags != nullptr && std::string_view(flags).find("--gpu") != std::string::npos;
  return {.gpu = gpu ? "0" : "", .threads = 1, .logging = logging};
}

// The message of the public Error that `action` throws.
template <typename Action>
std::string ApiErrorOf(Action action) {
  try {
    action();
  } catch (const api::Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

// One of TinyJob's stores, as a Data layer with `scale: 0.01 mean_value: 128` delivers it.
struct TinyArrays {
  TinyArrays(int count, uint64_t seed) {
    for (const StoreRecord& record : RandomRecords(count, {3, 8, 8}, /*classes=*/4, seed)) {
      for (const float pixel : record.pixels) records.push_back((pixel - 128) * 0.01F);
      labels.push_back(static_cast<float>(record.label));
    }
  }
  static TinyArrays Train() { return {19, 1}; }
  static TinyArrays Test() { return {17, 2}; }

  std::vector<float> records;
  std::vector<float> labels;
};

}  // namespace doppio::test
