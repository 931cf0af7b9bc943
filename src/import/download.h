#pragma once

#include <cstdint>
#include <string>

namespace doppio {

// A file of a model on the Hugging Face Hub, whose content is known.
struct HubFile {
  std::string repository;  // Such as "timm/resnet18.a1_in1k".
  std::string revision;
  std::string name;
  int64_t bytes = 0;
  std::string sha256;  // In lower-case hexadecimal.
};

// Returns the path of the file in the user's cache, having checked its content. If it is not there,
// curl fetches it from HF_ENDPOINT or huggingface.co, unless HF_HUB_OFFLINE is set. Throws Error.
std::string FetchFromHub(const HubFile& file);

}  // namespace doppio
