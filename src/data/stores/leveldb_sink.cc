#include <leveldb/db.h>
#include <leveldb/write_batch.h>

#include <string>
#include <utility>

#include "data/stores/store_sink.h"

namespace doppio {
namespace {

constexpr size_t kBatchBytes = size_t{1} << 20;
// Each buffer becomes one table, which is never rewritten since keys arrive in order. Readers keep
// up to a thousand tables open.
constexpr size_t kBufferBytes = size_t{64} << 20;

class LevelDbSink : public StoreSink {
 public:
  LevelDbSink(StoreOrigin origin, const std::string& folder) : origin_(std::move(origin)) {
    leveldb::Options options;
    options.create_if_missing = true;
    options.write_buffer_size = kBufferBytes;
    leveldb::DB* db = nullptr;
    Check(leveldb::DB::Open(options, folder, &db));
    db_.reset(db);
  }

  void Append(std::string key, std::string value) override {
    batch_.Put(key, value);
    last_key_ = std::move(key);
    if (batch_.ApproximateSize() >= kBatchBytes) WriteBatch();
  }

  // Compacting a range without keys only turns the log into a table, which spares every reader
  // from holding it in memory. If that fails, the next write says so.
  void Sync() override {
    WriteBatch();
    last_key_ += '~';
    const leveldb::Slice beyond(last_key_);
    db_->CompactRange(&beyond, &beyond);
    WriteBatch();
  }

 private:
  void WriteBatch() {
    Check(db_->Write({}, &batch_));
    batch_.Clear();
  }

  void Check(const leveldb::Status& status) const {
    if (!status.ok()) throw WriteFault(origin_, status.ToString());
  }

  StoreOrigin origin_;
  std::unique_ptr<leveldb::DB> db_;
  leveldb::WriteBatch batch_;
  std::string last_key_;
};

}  // namespace

std::unique_ptr<StoreSink> MakeLevelDbSink(const StoreOrigin& origin, const std::string& folder) {
  return std::make_unique<LevelDbSink>(origin, folder);
}

}  // namespace doppio
