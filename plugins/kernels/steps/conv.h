// A convolution is a matrix product of pixels by filters, cut into tiles. A block copies the patch
// of input under its tile to shared memory once, and each tap reads it at another offset.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kernels/steps/divisor.h"
#include "kernels/steps/steps.h"

namespace trtsurgeon::kernels::steps {

// The unit of pixels, of filters and of channels: one side of a matrix instruction.
constexpr int kSide = 16;
constexpr int kCopyBytes = 16;
constexpr int kUnitBytes = kSide * kSide * sizeof(Halves);
constexpr int kMostWarps = 8;
constexpr int kMostStages = 3;

enum Method {
  kInStages,  // the sum passes through shared memory in stages, and a block may take many tiles
  kAtOnce,    // a block has one tile of one stage, and far less to work out
  kPairing,   // the same, and it can be the head of a pair; it does not split
  kHolding,   // the same, with the weights in registers; not for groups or `upscale`
};

// What a kernel is compiled for. All else of a tile is a number.
struct Variant {
  int pixels, filters;  // the units that one warp computes
  bool splits;          // warps share one sum
  Method method;
  int held = 0;  // the products whose weights a warp holds

  // Larger ones leave the tail too few registers, and are no faster.
  constexpr bool headsDepthwise() const {
    return !splits && (method == kPairing || (method == kHolding && pixels * filters * held <= 18));
  }
};

constexpr Variant kVariants[] = {
    {2, 1, false, kInStages},    {4, 1, false, kInStages},    {2, 2, false, kInStages},
    {4, 2, false, kInStages},    {2, 3, false, kInStages},    {4, 3, false, kInStages},
    {2, 4, false, kInStages},    {2, 5, false, kInStages},    {1, 2, true, kInStages},
    {2, 2, true, kInStages},     {2, 3, false, kAtOnce},      {2, 2, true, kAtOnce},
    {2, 1, false, kPairing},     {1, 2, false, kPairing},     {2, 2, false, kPairing},
    {1, 1, false, kHolding, 4},  {2, 1, false, kHolding, 4},  {1, 2, false, kHolding, 4},
    {1, 1, false, kHolding, 9},  {2, 1, false, kHolding, 9},  {4, 1, false, kHolding, 9},
    {1, 2, false, kHolding, 9},  {1, 2, true, kHolding, 9},   {1, 1, false, kHolding, 18},
    {2, 1, false, kHolding, 18}, {1, 2, false, kHolding, 18}, {1, 2, true, kHolding, 18},
    {2, 2, true, kHolding, 18},  {2, 2, false, kHolding, 2},
};
constexpr int kVariantCount = sizeof kVariants / sizeof(Variant);
constexpr int kTailFilters = 2;  // a tail's warps have the head's places, and this many units
constexpr int kTailSide = 3, kTailTaps = kTailSide * kTailSide;  // of a depthwise tail's window
constexpr int kFrugalVariant = 0;  // it loops, and needs the least shared memory

struct Device {
  bool runsSteps;  // the card and the library's code for it are of compute capability 8.0 or more
  bool startsEarly;
  int multiprocessors;
  double matrixSlowness;  // cycles for a matrix instruction, over Hopper's
  int sharedPerMultiprocessor, sharedPerBlock, threadsPerMultiprocessor;
  std::array<int, kVariantCount> registers, pairRegisters, depthwiseRegisters;
};

// Asks once for each device, which also loads the kernels.
Device const& currentDevice();

enum Walk : int {
  kOneTile,         // for each block
  kManyTiles,       // as many blocks as run at once share the tiles
  kKeepingWeights,  // and each keeps its weights
};

// All integers, since a plan can hold one.
struct Tile {
  int variant;
  int pixelWarps, filterWarps, splits;
  int height, width;
  int chunk;   // the units of channels that a stage holds; 0 for one unit and one row of the kernel
  int stages;  // in shared memory at a time
  int walk;
};

// A patch leaves out the rows and columns that no window reads.
struct Patch {
  int height, width;
  int rowStep;     // in the input
  int rowsPerTap;  // of the patch
  Divisor period;  // column q * period + r is the input's q * stride + r * columnStep
  int columnStep;
  int columnsPerTap;
  int pixelBytes, rowBytes, bytes;
  int outputBytes, outputRowBytes;  // from one output's window to the next

  // The gap after each period spreads a matrix's rows over the banks.
  __host__ __device__ int offset(int row, int column) const {
    return row * rowBytes + column * pixelBytes + period.divide(column).whole * kCopyBytes;
  }
};

// What follows from a convolution and a tile.
struct Tiling {
  Tile tile;
  int blocks, threads, sharedBytes, blocksPerMultiprocessor;
  int tiles, tileStep;
  Divisor tilesAcross, tilesDown, tileWidth;
  int partFilters, partChannels;
  Divisor filterBlocks, blocksPerPart, filterWarps, phasesAcross;
  // A product is one unit of channels at one tap.
  int products, stageProducts, warpProducts, stagesPerTile;
  int biasesAt;                      // among the weights
  Divisor bands, taps, kernelWidth;  // stages for each chunk of channels, and what each holds
  Divisor filterUnits;               // of a block
  int productsAtOnce;                // whose weights its warps copy
  Patch patch;
  Divisor pixelCopies, rowCopies;
  int rowsAtOnce;
  int weightStageBytes;
  int weightsAt, patchesAt, partialsAt, offsetsAt;  // in shared memory
  int passes;    // of the warps over a tile; only a depthwise tail's head has several
  float cycles;  // as far as can be told without running it
};

// The head's blocks and shared memory are those of both.
struct PairTiling {
  Tiling head, tail;
};

// The head's tile is the tail's patch. Its tiles, blocks and shared memory are those of both.
struct DepthwiseTiling {
  Tiling head;
  Size outline;  // of the tail's tile
  Divisor width;
  int warpsPerUnit;  // of channels
  Patch patch;
  int tapsAt[kTailTaps];  // of the first window, in shared memory
};

// A pointwise convolution sees all its pixels as one column.
Conv flattened(Conv conv);
ConvPair flattened(ConvPair const& pair);

// These take a flattened convolution. There is no tiling if the tile does not suit it, or the card.
std::optional<Tiling> tiling(Conv const& conv, Tile const& tile, Device const& device);
std::optional<PairTiling> tiling(ConvPair const& pair, Tile const& tile, Device const& device);
// The tile has the tail's outline, and all else of the head. Neither is flattened.
std::optional<DepthwiseTiling> tiling(DepthwisePair const& pair, Tile const& tile,
                                      Device const& device);
// Whether the kernel can run these two, given a tile.
bool canPair(DepthwisePair const& pair);

// The fewest cycles first.
std::vector<Tiling> likelyTilings(Conv const& conv, Device const& device, size_t most);
std::vector<PairTiling> likelyTilings(ConvPair const& pair, Device const& device, size_t most);
std::vector<DepthwiseTiling> likelyTilings(DepthwisePair const& pair, Device const& device,
                                           size_t most);

void convolve(Conv const& conv, Tiling const& tiling, Queue queue);
void convolve(ConvPair const& pair, PairTiling const& tiling, Queue queue);
void convolve(DepthwisePair const& pair, DepthwiseTiling const& tiling, Queue queue);

}  // namespace trtsurgeon::kernels::steps
