#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"
#include "format/io/input_file.h"
#include "format/onnx/constant.h"
#include "onnx_model.pb.h"

namespace doppio::importer {

// A parsed ONNX model, and the values of its tensors. Every method throws Error.
class OnnxFile {
 public:
  // `file` must outlive the object.
  explicit OnnxFile(const InputFile& file);

  const std::string& path() const { return file_.path; }
  const onnx::Graph& graph() const { return model_.graph(); }
  int64_t opset() const { return opset_; }
  // The size of the file and of its initializers' external data.
  int64_t bytes() const { return bytes_; }

  Constant Read(const onnx::Tensor& tensor) const;
  Error Damaged(std::string_view cause) const;

 private:
  struct ExternalPart {
    std::filesystem::path path;
    int64_t file_bytes = 0;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  // Checks the tensor's type and shape, and returns the size of its raw data.
  int64_t BytesOf(const onnx::Tensor& tensor) const;
  ExternalPart FindExternal(const onnx::Tensor& tensor) const;
  std::string ReadExternal(const onnx::Tensor& tensor) const;

  const InputFile& file_;
  onnx::Model model_;
  int64_t opset_ = 0;
  int64_t bytes_ = 0;
};

// Whether the type holds real numbers.
bool IsRealType(int64_t type);

}  // namespace doppio::importer
