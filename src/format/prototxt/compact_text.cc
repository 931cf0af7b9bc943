#include "format/prototxt/compact_text.h"

#include <google/protobuf/descriptor.h>

#include <vector>

#include "format/prototxt/one_line_text.h"

namespace doppio {

std::string CompactText(const caffe::LayerParameter& layer) {
  const google::protobuf::Reflection& reflection = *caffe::LayerParameter::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(layer, &fields);
  caffe::LayerParameter head = layer;
  std::string blocks;
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    caffe::LayerParameter block;
    reflection.SwapFields(&head, &block, {field});
    blocks += "  " + OneLineText(block) + "\n";
  }
  if (blocks.empty()) return "layer { " + OneLineText(head) + " }\n";
  return "layer {\n  " + OneLineText(head) + "\n" + blocks + "}\n";
}

std::string QuotedText(const std::string& text) {
  caffe::NetParameter net;
  net.set_name(text);
  const std::string line = OneLineText(net);
  return line.substr(line.find('"'));
}

}  // namespace doppio
