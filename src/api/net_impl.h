#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/session_impl.h"
#include "doppio/net.h"
#include "runtime/stepper.h"

namespace doppio::api {

// The implementation of a public Net: one net of a job, and the files of its HDF5Output layers.
class Net::Impl {
 public:
  // `owner` keeps `job`, `net` and `files` alive. It is null if a solver owns them.
  Impl(SessionJob& job, doppio::Net& net, BatchFiles& files, std::shared_ptr<void> owner = nullptr)
      : owner_(std::move(owner)), job_(job), net_(net), files_(files) {}

  SessionJob& job() { return job_; }
  doppio::Net& net() { return net_; }
  const caffe::NetParameter& layers() const { return net_.definition().net; }
  CallerFeed& inputs() { return net_.feed().caller(); }
  float loss() const { return loss_; }

  // All methods below throw Error.

  // Returns the range from layer `first` through layer `last`.
  LayerRange Between(int first, int last) const;
  const std::vector<ParameterTable::Use>& BlobsOf(const std::string& layer) const;
  const ParameterTable::Use& BlobOf(const std::string& layer, int index) const;
  // Returns the parameter of that blob, which must have `count` values.
  int BlobToWrite(const std::string& layer, int index, size_t count) const;
  void RequireBatch() const;

  std::map<std::string, Blob> Forward(LayerRange range, std::vector<std::string> blobs);
  void Save(const std::string& path, bool as_hdf5);
  void Flush();

 private:
  int IndexOf(const std::string& layer) const;

  std::shared_ptr<void> owner_;
  SessionJob& job_;
  doppio::Net& net_;
  BatchFiles& files_;
  std::optional<Stepper> stepper_;  // The stepper of the last Forward.
  float loss_ = 0;
};

std::map<std::string, Blob> PublicBlobs(std::map<std::string, StoredBlob> blobs);

}  // namespace doppio::api
