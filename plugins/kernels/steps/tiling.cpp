// The arithmetic of a convolution's tiles. tile_choice.cpp picks among them.
#include <algorithm>
#include <bit>

#include "kernels/steps/conv.h"

namespace trtsurgeon::kernels::steps {
namespace {

constexpr int kBankBytes = 128;       // of all the banks together
constexpr int kReservedBytes = 1024;  // of shared memory, for each block
constexpr int kRegistersPerScheduler = 1 << 14, kSchedulers = 4;
constexpr int kMostBlocks = 16;       // on a multiprocessor
constexpr int kMostPixels = 1 << 13;  // of a tile

int reach(WindowAxis const& axis, int kernel, int outputs) {
  return (outputs - 1) * axis.stride + (kernel - 1) * axis.dilation + 1;
}

// For `rows` of the kernel. Nothing if it is far too large.
std::optional<Patch> patchOf(Window const& window, int rows, Tile const& tile, int pixelBytes) {
  auto const& [down, across] = window;
  Patch patch{reach(down, rows, tile.height),
              reach(across, across.kernel, tile.width),
              1,
              down.dilation,
              across.stride,
              1,
              across.dilation,
              pixelBytes};
  int rowsPerOutput = down.stride;
  if (rows == 1) patch.height = tile.height, patch.rowStep = down.stride, rowsPerOutput = 1;
  if (patch.width > tile.width * across.kernel) {
    patch.width = tile.width * across.kernel, patch.period = across.kernel;
    patch.columnStep = across.dilation, patch.columnsPerTap = 1;
  }
  if (int64_t{patch.height} * patch.width * pixelBytes > 1 << 20) return {};
  // From one output to the next is an odd number of copies, and if possible the same at the end of
  // a tile's row. Then the eight rows of a matrix lie in different banks.
  int const next = patch.offset(0, tile.width * patch.period.value());
  int const least = patch.rowBytes = patch.offset(0, patch.width);
  for (int bytes = least + kBankBytes - kCopyBytes; bytes >= least; bytes -= kCopyBytes) {
    if ((bytes * rowsPerOutput - next) % kBankBytes == 0) patch.rowBytes = bytes;
  }
  patch.bytes = ceilDiv(patch.height * patch.rowBytes, kBankBytes) * kBankBytes;
  patch.outputBytes = patch.offset(0, patch.period.value());
  patch.outputRowBytes = rowsPerOutput * patch.rowBytes;
  return patch;
}

bool isWellFormed(Tile const& tile) {
  auto const within = [](int value, int least, int most) {
    return value >= least && value <= most;
  };
  if (!within(tile.variant, 0, kVariantCount - 1)) return false;
  for (int const warps : {tile.pixelWarps, tile.filterWarps, tile.splits}) {
    if (!within(warps, 1, kMostWarps)) return false;
  }
  Variant const& variant = kVariants[tile.variant];
  int const warps = tile.pixelWarps * tile.filterWarps * tile.splits;
  return warps <= kMostWarps && std::has_single_bit<unsigned>(tile.splits) &&
         (tile.splits > 1) == variant.splits && within(tile.width, 1, kMostPixels) &&
         within(tile.height, 1, kMostPixels / tile.width) && tile.chunk >= 0 &&
         within(tile.stages, 2, kMostStages) && within(tile.walk, kOneTile, kKeepingWeights);
}

int blocksAtOnce(Tiling const& tiling, int registers, Device const& device) {
  int const warpRegisters = ceilDiv(std::max(registers, 1), 8) * 8 * kWarpSize;
  int const warps = kRegistersPerScheduler / warpRegisters * kSchedulers;
  return std::min({kMostBlocks, warps * kWarpSize / tiling.threads,
                   device.threadsPerMultiprocessor / tiling.threads,
                   device.sharedPerMultiprocessor / (tiling.sharedBytes + kReservedBytes)});
}

// What one block does with one tile.
std::optional<Tiling> blockTiling(Conv const& conv, Tile const& tile, Device const& device) {
  if (!isWellFormed(tile)) return {};
  Variant const& variant = kVariants[tile.variant];
  auto const& [down, across] = conv.window;
  Tiling t{tile};
  int const warps = tile.pixelWarps * tile.filterWarps * tile.splits;
  t.threads = warps * kWarpSize;

  int const filterUnits = tile.filterWarps * variant.filters;
  t.partFilters = conv.partFilters();
  t.partChannels = conv.partChannels();
  t.blocksPerPart = ceilDiv(t.partFilters, filterUnits * kSide);
  t.filterBlocks = conv.parts() * t.blocksPerPart.value();
  t.filterUnits = filterUnits;
  t.productsAtOnce = std::max(warps / filterUnits, 1);
  t.filterWarps = tile.filterWarps;
  t.phasesAcross = conv.upscale.width;

  int const units = ceilDiv(t.partChannels, kSide), chunk = std::clamp(tile.chunk, 1, units);
  int const rows = tile.chunk ? down.kernel : 1;
  t.bands = down.kernel / rows;
  t.taps = rows * across.kernel;
  t.kernelWidth = across.kernel;
  t.products = units * down.kernel * across.kernel;
  t.stageProducts = chunk * t.taps.value();
  t.stagesPerTile = ceilDiv(t.products, t.stageProducts);
  t.warpProducts = ceilDiv(t.products, tile.splits);
  t.biasesAt = conv.parts() * ceilDiv(t.partFilters, kSide) * t.products * kSide * kSide;
  if (variant.method != kInStages && (t.stagesPerTile > 1 || tile.walk != kOneTile)) return {};
  if (variant.held && (t.warpProducts > variant.held || conv.hasParts())) return {};

  auto const patch = patchOf(conv.window, rows, tile, 2 * chunk * kCopyBytes);
  int64_t const weightStageBytes =
      variant.held ? 0 : int64_t{t.stageProducts} * filterUnits * kUnitBytes;
  if (!patch || weightStageBytes > device.sharedPerBlock) return {};
  t.patch = *patch;
  t.pixelCopies = 2 * chunk;
  t.rowCopies = 2 * chunk * patch->width;
  t.rowsAtOnce = std::max(t.threads / t.rowCopies.value(), 1);
  t.weightStageBytes = static_cast<int>(weightStageBytes);
  t.tileWidth = tile.width;
  t.passes = ceilDiv(tile.height * tile.width, tile.pixelWarps * variant.pixels * kSide);

  int const slots = tile.walk == kOneTile ? std::min(tile.stages, t.stagesPerTile) : tile.stages;
  int64_t const weightBytes = tile.walk == kKeepingWeights
                                  ? weightStageBytes / t.stageProducts * t.products
                                  : weightStageBytes * slots;
  if (weightBytes > device.sharedPerBlock) return {};
  int const partialBytes = warps * variant.pixels * variant.filters * kSide * kSide * sizeof(float);
  t.patchesAt = static_cast<int>(weightBytes);
  t.partialsAt = t.patchesAt + slots * patch->bytes;
  t.offsetsAt = t.partialsAt + (tile.splits > 1 ? partialBytes : 0);
  // A warp reads one offset ahead.
  t.sharedBytes = t.offsetsAt + (t.stageProducts + tile.splits) * sizeof(int);
  return t;
}

// Adds the tiles and the blocks. False if they do not fit the card.
bool cover(Tiling& t, int batch, Size positions, Size outline, int registers,
           Device const& device) {
  t.blocksPerMultiprocessor = blocksAtOnce(t, registers, device);
  if (t.sharedBytes > device.sharedPerBlock || t.blocksPerMultiprocessor == 0) return false;
  t.tilesAcross = ceilDiv(positions.width, outline.width);
  t.tilesDown = ceilDiv(positions.height, outline.height);
  int64_t const tiles = int64_t{batch} * t.tilesDown.value() * t.tilesAcross.value();
  if (tiles * t.filterBlocks.value() > INT32_MAX / 2) return false;
  t.tiles = static_cast<int>(tiles);
  int const atOnce = t.blocksPerMultiprocessor * device.multiprocessors / t.filterBlocks.value();
  t.tileStep = t.tile.walk == kOneTile ? t.tiles : std::clamp(atOnce, 1, t.tiles);
  t.blocks = t.tileStep * t.filterBlocks.value();
  return true;
}

}  // namespace

Conv flattened(Conv conv) {
  Size const size = conv.finish.target.size;
  bool const isUpsampled =
      conv.finish.residual.shift || std::ranges::any_of(conv.sources, &Maps::shift);

  if (!conv.window.isPointwise() || isUpsampled || conv.isSpread()) return conv;
  conv.positions = {conv.batch * size.height * size.width, 1};
  conv.batch = 1;
  conv.finish.target.size = conv.finish.residual.size = conv.positions;
  for (Maps& source : conv.sources) source.size = conv.positions;
  return conv;
}

ConvPair flattened(ConvPair const& pair) {
  ConvPair const flat{flattened(pair.head), flattened(pair.tail), pair.channel};
  bool const bothAre =
      flat.head.batch == flat.tail.batch && flat.head.positions.width == flat.tail.positions.width;
  return bothAre ? flat : pair;
}

std::optional<Tiling> tiling(Conv const& conv, Tile const& tile, Device const& device) {
  auto t = blockTiling(conv, tile, device);
  bool const suits = t && t->passes == 1 &&
                     cover(*t, conv.batch, conv.positions, {tile.height, tile.width},
                           device.registers[tile.variant], device);
  return suits ? t : std::nullopt;
}

std::optional<PairTiling> tiling(ConvPair const& pair, Tile const& tile, Device const& device) {
  auto head = tiling(pair.head, tile, device);
  if (!head || kVariants[tile.variant].method != kPairing || head->filterBlocks.value() > 1)
    return {};
  auto const variant = std::ranges::find_if(kVariants, [&](Variant const& v) {
    return v.pixels == kVariants[tile.variant].pixels && v.filters == kTailFilters &&
           v.method == kPairing;
  });
  auto tail = tiling(pair.tail,
                     {static_cast<int>(variant - kVariants), tile.pixelWarps, tile.filterWarps, 1,
                      tile.height, tile.width, INT32_MAX, 2, kOneTile},
                     device);
  if (!tail || tail->filterBlocks.value() > 1) return {};
  int const start = ceilDiv(head->sharedBytes, kBankBytes) * kBankBytes;
  for (int* const at : {&tail->weightsAt, &tail->patchesAt, &tail->offsetsAt}) *at += start;
  head->sharedBytes = start + tail->sharedBytes;
  head->blocksPerMultiprocessor = tail->blocksPerMultiprocessor =
      blocksAtOnce(*head, device.pairRegisters[tile.variant], device);
  if (head->sharedBytes > device.sharedPerBlock || head->blocksPerMultiprocessor == 0) return {};
  return PairTiling{*head, *tail};
}

bool canPair(DepthwisePair const& pair) {
  auto const isPlain = [](Finish const& finish) {
    return !finish.residual.data && finish.last.function == Function::Identity;
  };
  // The head's pixels are made only where a window reads them, and other steps may want them all.
  auto const readsAll = [&](WindowAxis const& axis, int Size::* side) {
    int const end = reach(axis, axis.kernel, pair.tail.finish.target.size.*side) - axis.before;
    return axis.kernel == kTailSide && axis.dilation == 1 && axis.stride <= kTailSide &&
           end >= pair.head.positions.*side;
  };
  return isPlain(pair.head.finish) && isPlain(pair.tail.finish) &&
         readsAll(pair.tail.window.y, &Size::height) && readsAll(pair.tail.window.x, &Size::width);
}

std::optional<DepthwiseTiling> tiling(DepthwisePair const& pair, Tile const& tile,
                                      Device const& device) {
  if (!isWellFormed(tile) || !kVariants[tile.variant].headsDepthwise() || !canPair(pair)) return {};
  Variant const& variant = kVariants[tile.variant];
  auto const patch = patchOf(pair.tail.window, kTailSide, tile,
                             tile.filterWarps * variant.filters * kSide * sizeof(Halves));
  int const warpsPerUnit = tile.pixelWarps / variant.filters;
  if (!patch || warpsPerUnit == 0) return {};
  Tile under = tile;
  under.height = patch->height, under.width = patch->width;
  auto const head = blockTiling(pair.head, under, device);
  if (!head) return {};

  DepthwiseTiling t{*head, {tile.height, tile.width}, tile.width, warpsPerUnit, *patch};
  int const start = ceilDiv(head->sharedBytes, kBankBytes) * kBankBytes;
  for (int tap = 0; tap < kTailTaps; ++tap)
    t.tapsAt[tap] = start + patch->offset(tap / kTailSide, tap % kTailSide);
  t.head.sharedBytes = start + patch->bytes;
  bool const fits = cover(t.head, pair.head.batch, pair.tail.finish.target.size, t.outline,
                          device.depthwiseRegisters[tile.variant], device);
  return fits ? std::optional(t) : std::nullopt;
}

}  // namespace trtsurgeon::kernels::steps
