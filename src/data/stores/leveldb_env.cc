#include "data/stores/leveldb_env.h"

#include <string>
#include <thread>
#include <vector>

#if __has_include(<leveldb/helpers/memenv.h>)
#include <leveldb/helpers/memenv.h>
#else
// LevelDB exports this function, but its own build does not install the header. Debian's does.
namespace leveldb {
Env* NewMemEnv(Env* base_env);
}
#endif

namespace doppio {
namespace {

using leveldb::Status;

// Calls that are not overridden go to the in-memory files.
class ReadOnlyEnv : public leveldb::EnvWrapper {
 public:
  ReadOnlyEnv() : EnvWrapper(leveldb::NewMemEnv(Default())), memory_(target()) {}

  Status NewSequentialFile(const std::string& name, leveldb::SequentialFile** file) override {
    return EnvHolding(name).NewSequentialFile(name, file);
  }
  Status NewRandomAccessFile(const std::string& name, leveldb::RandomAccessFile** file) override {
    return EnvHolding(name).NewRandomAccessFile(name, file);
  }
  bool FileExists(const std::string& name) override { return EnvHolding(name).FileExists(name); }
  Status GetFileSize(const std::string& name, uint64_t* size) override {
    return EnvHolding(name).GetFileSize(name, size);
  }
  Status GetChildren(const std::string& folder, std::vector<std::string>* names) override {
    return Default()->GetChildren(folder, names);
  }

  Status NewWritableFile(const std::string& name, leveldb::WritableFile** file) override {
    if (std::this_thread::get_id() != owner_) return Status::NotSupported("read-only");
    return memory_->NewWritableFile(name, file);
  }
  // LevelDB appends only to logs that it has finished reading.
  Status NewAppendableFile(const std::string& name, leveldb::WritableFile** file) override {
    return NewWritableFile(name, file);
  }

 private:
  Env& EnvHolding(const std::string& name) const {
    return memory_->FileExists(name) ? *memory_ : *Default();
  }

  std::unique_ptr<Env> memory_;
  std::thread::id owner_ = std::this_thread::get_id();
};

}  // namespace

std::unique_ptr<leveldb::Env> MakeReadOnlyEnv() { return std::make_unique<ReadOnlyEnv>(); }

}  // namespace doppio
