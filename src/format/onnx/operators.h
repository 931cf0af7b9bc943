#pragma once

#include <string_view>

#include "format/onnx/translator.h"

namespace doppio::importer {

// How one of ONNX's operators is imported.
struct Operator {
  using Function = void (*)(Translator&);

  Function on_blobs = nullptr;      // Adds layers.
  Function on_constants = nullptr;  // Computes the result, if all inputs are constants.
  std::string_view attributes;      // Those that it may have, with spaces between them.
};

// Returns null for an unknown operator.
const Operator* FindOperator(const onnx::Node& node);

// Each function below translates the current node, and sets its outputs.

// folding.cc: constants and the arithmetic of shapes.
void FoldConstant(Translator& t);
void FoldShape(Translator& t);
void FoldFilled(Translator& t);
void FoldRange(Translator& t);
void FoldCast(Translator& t);
void FoldElementwise(Translator& t);
void FoldProduct(Translator& t);
void FoldGather(Translator& t);
void FoldConcat(Translator& t);

// shaping.cc. The first five take a constant or a blob.
void ImportIdentity(Translator& t);
void ImportReshape(Translator& t);
void ImportTranspose(Translator& t);
void ImportSlice(Translator& t);
void ImportExpand(Translator& t);
void ImportCast(Translator& t);
void ImportGather(Translator& t);
void ImportConcat(Translator& t);
void ImportSplit(Translator& t);
void ImportReduction(Translator& t);

// arithmetic.cc
void ImportFunction(Translator& t);
void ImportPRelu(Translator& t);
void ImportClip(Translator& t);
void ImportExtreme(Translator& t);
void ImportArithmetic(Translator& t);
void ImportSum(Translator& t);

// products.cc
void ImportConv(Translator& t);
void ImportConvTranspose(Translator& t);
void ImportMatMul(Translator& t);

// windows.cc
void ImportPool(Translator& t);
void ImportPad(Translator& t);
void ImportResize(Translator& t);

// normalization.cc
void ImportBatchNorm(Translator& t);
void ImportLayerNorm(Translator& t);
void ImportGroupNorm(Translator& t);
void ImportLrn(Translator& t);
void ImportSoftmax(Translator& t);

// What the files above do for each other.

// Returns the shape that both broadcast to. Throws Error if there is none.
Shape BroadcastShape(const Translator& t, const Shape& a, const Shape& b);
// Returns the shape of the current node's inputs, joined. Throws Error if they do not join.
Shape JoinedShape(Translator& t, int axis);
// Whether the current Cast or CastLike gives integers.
bool CastsToIntegers(Translator& t);
// Repeats the blob along its axes of length 1.
BlobId TileTo(Translator& t, BlobId blob, const Shape& result);
// These recognise the steps that exporters write for one layer, when the current node is the last
// of them. They then set its output, and return true.
bool TryGroupNorm(Translator& t, const Shape& result);
bool TryLayerNorm(Translator& t);

// A window's sizes along each spatial axis.
struct Windows {
  // Reads the current node's attributes, for a window of `kernel` over `input`.
  static Windows Of(Translator& t, const Shape& input, const Ints& kernel);
  // Returns the kernel's, the stride's and the pad's fields in Caffe's syntax.
  std::string Fields(const Ints& pad) const;
  int64_t Span(size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  Ints kernel;
  Ints stride;
  Ints dilation;
  Ints before;  // The padding.
  Ints after;
};
// Pads a batch of images with zeros.
BlobId PadWithZeros(Translator& t, BlobId images, const Ints& before, const Ints& after);
// Keeps a part of each image, which has the spatial size of `result` and starts at `offset`.
BlobId CropTo(Translator& t, BlobId images, const Shape& result, const Ints& offset);

}  // namespace doppio::importer
