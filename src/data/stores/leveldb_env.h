#pragma once

#include <leveldb/env.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace doppio {

// LevelDB cannot open a store without locking it and writing to it. In this environment it reads
// the files on disk, while all that it locks, writes, renames or removes stays in memory. It starts
// no thread, which a fork would lack. Calls that are not overridden go to the in-memory files.
class ReadOnlyEnv : public leveldb::EnvWrapper {
 public:
  using Status = leveldb::Status;

  ReadOnlyEnv();

  // Call it before the store is closed, which waits for the compactions that LevelDB has asked for.
  // They run now and may not write, so they fail before they read much.
  void EndCompactions();

  Status NewSequentialFile(const std::string& name, leveldb::SequentialFile** file) override;
  Status NewRandomAccessFile(const std::string& name, leveldb::RandomAccessFile** file) override;
  bool FileExists(const std::string& name) override;
  Status GetFileSize(const std::string& name, uint64_t* size) override;
  Status GetChildren(const std::string& folder, std::vector<std::string>* names) override;
  Status NewWritableFile(const std::string& name, leveldb::WritableFile** file) override;
  Status NewAppendableFile(const std::string& name, leveldb::WritableFile** file) override;
  void Schedule(void (*compact)(void*), void* store) override;

 private:
  Env& EnvHolding(const std::string& name) const;

  std::unique_ptr<Env> memory_;
  std::vector<std::pair<void (*)(void*), void*>> compactions_;
  bool is_ending_ = false;
};

}  // namespace doppio
