// A model of a tile's time, so that a plan needs no GPU to be built and suits any size. It counts
// what the busiest multiprocessor does, on the card at hand.
#pragma once

#include "kernels/steps/conv.h"

namespace trtsurgeon::kernels::steps {

// `python -m benchmarks.tiles` fits these to measured times. Only their effect on the choice
// counts: several stand in for each other, so none is a fact about the hardware by itself.
struct Costs {
  // Cycles of a unit that the blocks share, for each thing that it handles.
  double matrixUnit = 2.94, operandUnit = 4.93, sharedByte = 0.00847;
  double patchByte = 0.051, patchRun = 0.289, outputByte = 0.0375, outputRun = 0.0369;
  double weightByte = 0.000635, heldAgain = 2.97;
  // A warp's instructions.
  double setUp = 468, loopSetUp = 509, heldSetUp = 62.4, heldUnit = 17.4;
  double stage = 381, column = 15.7, copy = 11.6, product = 1.05, operand = 1.58, matrix = 1.62;
  double row = 10.2, output = 63.5, partial = 39.8;
  // Cycles for each of those: of its own warp's time, and of a scheduler's.
  double alone = 2.32, crowded = 0.251;
  // Cycles of waiting.
  double productLatency = 2.06, heldLatency = 27.8, stageLatency = 246, firstLatency = 103;
  // Of what a block does before its turn.
  double coldWeightByte = 0.000505, coldSetUp = 0.251, overlapped = 0.0766, blockStart = 1.27;
  double aheadWeightByte = 0.00574, aheadSetUp = 0.225;
  double launch = 2070, heldLaunch = 1480, plainLaunch = 1800;
  // A pair, in terms of its two halves. In a whole network it gains less than by itself.
  double headShare = 0.787, tailShare = 1.05, pairLaunch = 2500, earlyPair = 1200;
  // With a depthwise tail. Its head's outputs stay in shared memory.
  double keptOutput = 32, tailUnit = 20, tailLatency = 400, firstWave = 900;
  // The same step by itself. These do not bear on a tile, so they were fitted apart.
  double depthwiseLaunch = 2890, depthwiseOutput = 0.836, depthwiseInput = 0.0389;
};

double cycles(Tiling const& tiling, Device const& device, Costs const& cost = {});
double cycles(PairTiling const& tiling, Device const& device, Costs const& cost = {});
double cycles(DepthwiseTiling const& tiling, Device const& device, Costs const& cost = {});
// Of one that could be a tail, in its own launch.
double cycles(Depthwise const& step, Device const& device, Costs const& cost = {});

}  // namespace trtsurgeon::kernels::steps
