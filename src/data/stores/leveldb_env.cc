#include "data/stores/leveldb_env.h"

#if __has_include(<leveldb/helpers/memenv.h>)
#include <leveldb/helpers/memenv.h>
#else
// LevelDB exports this function, but its own build does not install the header. Debian's does.
namespace leveldb {
Env* NewMemEnv(Env* base_env);
}
#endif

namespace doppio {

ReadOnlyEnv::ReadOnlyEnv() : EnvWrapper(leveldb::NewMemEnv(Default())), memory_(target()) {}

void ReadOnlyEnv::EndCompactions() {
  is_ending_ = true;
  // One that only moves a file succeeds, and may ask for another.
  while (!compactions_.empty()) {
    for (const auto& [compact, store] : std::exchange(compactions_, {})) compact(store);
  }
}

leveldb::Status ReadOnlyEnv::NewSequentialFile(const std::string& name,
                                               leveldb::SequentialFile** file) {
  return EnvHolding(name).NewSequentialFile(name, file);
}

leveldb::Status ReadOnlyEnv::NewRandomAccessFile(const std::string& name,
                                                 leveldb::RandomAccessFile** file) {
  return EnvHolding(name).NewRandomAccessFile(name, file);
}

bool ReadOnlyEnv::FileExists(const std::string& name) { return EnvHolding(name).FileExists(name); }

leveldb::Status ReadOnlyEnv::GetFileSize(const std::string& name, uint64_t* size) {
  return EnvHolding(name).GetFileSize(name, size);
}

leveldb::Status ReadOnlyEnv::GetChildren(const std::string& folder,
                                         std::vector<std::string>* names) {
  return Default()->GetChildren(folder, names);
}

leveldb::Status ReadOnlyEnv::NewWritableFile(const std::string& name,
                                             leveldb::WritableFile** file) {
  return is_ending_ ? Status::NotSupported("read-only") : memory_->NewWritableFile(name, file);
}

// LevelDB appends only to logs that it has finished reading.
leveldb::Status ReadOnlyEnv::NewAppendableFile(const std::string& name,
                                               leveldb::WritableFile** file) {
  return NewWritableFile(name, file);
}

void ReadOnlyEnv::Schedule(void (*compact)(void*), void* store) {
  compactions_.emplace_back(compact, store);
}

leveldb::Env& ReadOnlyEnv::EnvHolding(const std::string& name) const {
  return memory_->FileExists(name) ? *memory_ : *Default();
}

}  // namespace doppio
