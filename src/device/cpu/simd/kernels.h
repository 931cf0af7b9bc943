#pragma once

#include <cstdint>

#include "graph/update_rule.h"
#include "graph/window.h"

// The vector kernels' interface. Each runs on one thread over the range that it is given. Images
// are channels-last, and steps count floats.
//
// Their sources are compiled once for each instruction set. So they must call no inline function
// from outside their own namespace: the linker could pick their copy of it for everyone, and a CPU
// without that instruction set would fault. A test checks the object files for this.
namespace doppio::simd {

// Applied to a result before it is stored, in this order. Any part may be null. `addend` and
// `gate` are laid out like the result, and `addend` may be the result's own memory.
struct Epilogue {
  const float* bias = nullptr;  // One for each column or channel.
  const float* addend = nullptr;
  const float* gate = nullptr;  // The result is 0 unless this is positive.
  bool relu = false;
};

// C = A B. The columns of B and C are cut into panels, which need not be adjacent. B is read in
// whole vectors, even past its last column.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t panel_width = 0;
  const float* a = nullptr;
  int64_t a_row_step = 0;
  int64_t a_depth_step = 0;
  const float* b = nullptr;
  int64_t b_depth_step = 0;
  int64_t b_panel_step = 0;
  float* c = nullptr;
  int64_t c_row_step = 0;
  int64_t c_panel_step = 0;
  Epilogue epilogue;
  bool c_is_cold = false;  // Fetch C, the addend and the gate from memory ahead of their use.
  // Memory that the caller needs next, to be fetched meanwhile.
  const float* upcoming = nullptr;
  int64_t upcoming_count = 0;
};

struct GemmKernels {
  // The width that suits a product with that many columns.
  int64_t (*panel_width)(int64_t columns);
  void (*multiply)(const Product& product);
  // Copies rows x columns into panels of [rows][width], padded with zeros to whole vectors.
  void (*pack_panels)(const float* source, int64_t row_step, int64_t rows, int64_t columns,
                      int64_t width, float* panels);
};

// Images, and the positions that a window takes on them.
struct Sweep {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t out_height = 0;
  int64_t out_width = 0;
  Window window;
};

// A patch is all that one window covers: [row][column][channel]. Patches are numbered through the
// batch like output pixels.
struct PatchBlock {
  int64_t first = 0;
  int64_t count = 0;
  int64_t depth_begin = 0;  // The block has this part of each patch,
  int64_t depth_end = 0;
  int64_t step = 0;  // and they lie this far apart.
};

struct PatchKernels {
  // It may write up to a vector past the end of each patch.
  void (*gather)(const Sweep& sweep, const PatchBlock& block, const float* images, float* patches);
  // Adds each value to the pixel that gather takes it from.
  void (*scatter)(const Sweep& sweep, const PatchBlock& block, const float* patches, float* images);
};

// Images cut into overlapping tiles, which are numbered through the batch.
struct TileGrid {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;    // Those to transform,
  int64_t pixel_step = 0;  // out of all.
  int64_t pad_top = 0;     // Where the first tile starts, before the image.
  int64_t pad_left = 0;
  int64_t tile_rows = 0;
  int64_t tile_columns = 0;
};

// Transformed tiles: [point][tile][channel], with the channels padded to whole vectors.
struct TileBlock {
  int64_t first = 0;
  int64_t count = 0;
  int64_t tile_step = 0;
  int64_t point_step = 0;
};

// One panel of transformed filters, [point][input][width], and where their taps are in the blob.
struct FilterPanel {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t input_step = 0;
  int64_t output_step = 0;
  bool flipped = false;
  int64_t width = 0;
  int64_t point_step = 0;
};

// Winograd's F(tile x tile, taps x taps), on (tile + taps - 1)^2 points.
struct WinogradKernels {
  int tile;
  int taps;
  void (*transform_inputs)(const TileGrid&, const TileBlock&, const float* images, float* points);
  void (*transform_filters)(const FilterPanel&, const float* weights, float* points);
  void (*finish_outputs)(const TileGrid&, const TileBlock&, const float* points,
                         const Epilogue& epilogue, float* images);
  // The transposes of the last two, for the gradient of the weights.
  void (*finish_filter_gradients)(const FilterPanel&, const float* points, float* weights);
  void (*transform_output_gradients)(const TileGrid&, const TileBlock&, const float* images,
                                     float* points);
};
inline constexpr int kWinogradVariants = 5;

// [begin, end) are rows of the result, numbered through the batch. `winners` may be null in `max`.
struct PoolKernels {
  void (*max)(const Sweep&, int64_t begin, int64_t end, const float* x, float* y, uint8_t* winners);
  void (*average)(const Sweep&, int64_t begin, int64_t end, const float* x, float* y);
  // Of the average if `winners` is null.
  void (*gradient)(const Sweep&, int64_t begin, int64_t end, const float* dy,
                   const uint8_t* winners, const Epilogue& epilogue, float* dx);
};

// Rows of values, and scratch copies of them with a border of zeros, which the caller provides and
// the kernels leave alone. A value's window starts at its own position in the scratch.
struct LrnBlock {
  int64_t rows = 0;
  int64_t row_size = 0;
  int64_t pitch = 0;   // Between rows of the scratch.
  int64_t origin = 0;  // Of the first value in the scratch.
  int64_t window_rows = 1;
  int64_t window_columns = 1;
  int64_t column_step = 1;
  float alpha = 0;
  float beta = 0;
  float k = 0;
  float* squares = nullptr;
  float* terms = nullptr;  // For the gradient.
};

struct LrnKernels {
  void (*forward)(const LrnBlock& block, const float* x, float* y);
  void (*gradient)(const LrnBlock& block, const float* dy, const float* x, float* dx);
};

// y = (x - centre) * scale + shift + other * other_scale. `other` is laid out like x, the rest is
// by channel, and any part may be null. y may be x or `other`.
struct ChannelAffine {
  const float* centre = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  const float* other = nullptr;
  const float* other_scale = nullptr;
  bool relu = false;
};

// On [rows][channels]. The sums are in floats, so the caller keeps `rows` to a few hundred.
struct ChannelKernels {
  void (*affine)(const ChannelAffine& affine, int64_t rows, int64_t channels, const float* x,
                 float* y);
  // Adds a to `sums` and, unless b is null, a * (b - centre) to `products`.
  void (*add_products)(int64_t rows, int64_t channels, const float* a, const float* b,
                       const float* centre, float* sums, float* products);
  // Adds x - centre to `sums` and its square to `squares`.
  void (*add_moments)(int64_t rows, int64_t channels, const float* x, const float* centre,
                      float* sums, float* squares);
};

// The result may be one of the inputs.
struct ElementwiseKernels {
  // y = x where gate > 0, else slope * x.
  void (*gate)(int64_t count, const float* x, const float* gate, float slope, float* y);
  // y = a * a_scale + b * b_scale; b may be null.
  void (*combine)(int64_t count, const float* a, float a_scale, const float* b, float b_scale,
                  bool relu, float* y);
  double (*sum_of_squares)(int64_t count, const float* x);
};

struct WeightUpdate {
  UpdateRule rule;
  RuleCorrections corrections;
  float rate = 0;
  float decay = 0;
  float gradient_scale = 1;
  bool has_gradient = true;
  float* weights = nullptr;
  float* gradients = nullptr;
  float* history = nullptr;
  float* second_history = nullptr;
};

// Sums of squares, for the rules that give each blob its own rate.
struct BlobSquares {
  double weights = 0;
  double direction = 0;
};

struct UpdateKernels {
  // Changes nothing, and does not read the rate. It sums in floats, so give it a few thousand.
  BlobSquares (*measure)(int64_t count, const WeightUpdate& update);
  void (*apply)(int64_t count, const WeightUpdate& update);
};

struct Kernels {
  const char* name;
  int lanes;
  const GemmKernels& gemm;
  const PatchKernels& patches;
  const WinogradKernels (&winograd)[kWinogradVariants];
  const PoolKernels& pool;
  const LrnKernels& lrn;
  const ChannelKernels& channels;
  const ElementwiseKernels& elementwise;
  const UpdateKernels& update;
};

}  // namespace doppio::simd
