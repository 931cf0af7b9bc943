#pragma once

#include <lmdb.h>

#include <memory>

namespace doppio {

struct LmdbCloser {
  void operator()(MDB_env* env) const { mdb_env_close(env); }
  void operator()(MDB_txn* txn) const { mdb_txn_abort(txn); }
  void operator()(MDB_cursor* cursor) const { mdb_cursor_close(cursor); }
};

// Owns an environment, a transaction or a cursor. Declare them in that order.
template <typename T>
using LmdbHandle = std::unique_ptr<T, LmdbCloser>;

}  // namespace doppio
