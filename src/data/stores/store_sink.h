#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/stores/store.h"

namespace doppio {

// The back end of a StoreWriter. Every method throws Error.
class StoreSink {
 public:
  virtual ~StoreSink() = default;

  virtual void Append(std::string key, std::string value) = 0;
  // Returns once all entries are on the disk.
  virtual void Sync() = 0;
};

// Both sinks write into `folder`, which is empty and known to nobody else. `origin` is for
// messages.
std::unique_ptr<StoreSink> MakeLmdbSink(const StoreOrigin& origin, const std::string& folder);
std::unique_ptr<StoreSink> MakeLevelDbSink(const StoreOrigin& origin, const std::string& folder);

inline Error WriteFault(const StoreOrigin& origin, std::string_view reason) {
  return origin.Fault("cannot be written: " + std::string(reason),
                      "check the free space and the permissions of its folder");
}

}  // namespace doppio
