#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "format/io/file_kind.h"
#include "format/io/input_file.h"
#include "format/io/stored_blob.h"

namespace caffe {
class BlobProto;
}
namespace google::protobuf {
class MessageLite;
}

namespace doppio {

// Parses `file`, which should be of the given kind, into `message`. Throws Error.
void ParseBinaryProto(const InputFile& file, FileKind kind, google::protobuf::MessageLite& message);

// Appends the wire form of `message` to `content`, which is meant for `path`. Throws Error.
void AppendBinaryProto(const google::protobuf::MessageLite& message, const std::string& path,
                       std::string& content);

// Throws Error if a binaryproto file cannot hold that many bytes.
void RequireFitsBinaryProto(size_t bytes, const std::string& path);

// Converts `proto`, which came from `file`. Messages call the blob `label`. Throws Error.
StoredBlob BlobFromProto(const caffe::BlobProto& proto, const InputFile& file,
                         std::string_view label);
// Converts `blob` for the file at `path`, which only messages name. Throws Error.
caffe::BlobProto BlobToProto(const StoredBlob& blob, const std::string& path);

}  // namespace doppio
