// The steps of a chain, on channels-last halves; docs/ops/chain.md says what each computes.
// Each may read its weights before it waits for the kernel before it, and its maps only after.
#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels::steps {

constexpr int kPack = 8;  // channels come in multiples of this, which are 16 bytes
constexpr int kMostSources = 4;

using Halves = uint16_t;

// Some channels of a batch of maps, which has under 2^31 pixels.
struct Maps {
  Halves* data = nullptr;
  int pitch = 0;  // from one pixel to the next
  int channels = 0;
  Size size = {};  // as it is read
  int shift = 0;   // each stored pixel is read as a square with a side of 2^shift
};

enum class Function {
  Identity,
  Clip,
  LeakyRelu,
  Silu,
  Sigmoid,
  HardSigmoid,
  HardSwish,
  Mish,
  Gelu,
  GeluTanh,
  Tanh,
};

struct Activation {
  Function function = Function::Identity;
  float alpha = 0, beta = 0;
};

struct WindowAxis {
  int kernel, stride, dilation, before, after;
};

struct Window {
  WindowAxis y, x;

  bool isPointwise() const {
    return y.kernel * y.stride * x.kernel * x.stride == 1 &&
           y.before + y.after + x.before + x.after == 0;
  }
};

// target = last(activation(sum) + residual)
struct Finish {
  Maps target;
  Activation activation;
  Maps residual;  // may have no data
  Activation last;
};

struct Conv {
  int batch;
  int sourceCount;
  Maps sources[kMostSources];
  Window window;
  int groups;
  Size positions;  // of the window. Each makes `upscale` pixels, of which `crop` are left out first
  Size upscale;
  Size crop;
  Halves const* weights;
  Finish finish;

  // A part is a group, or one of the pixels that `upscale` makes.
  int parts() const { return groups * upscale.height * upscale.width; }
  bool isSpread() const {
    Size const size = finish.target.size;
    return parts() > groups || size.height != positions.height || size.width != positions.width;
  }
  bool hasParts() const { return groups > 1 || isSpread(); }
  int partFilters() const { return finish.target.channels / groups; }
  int partChannels() const {
    int channels = 0;
    for (int i = 0; i < sourceCount; ++i) channels += sources[i].channels;
    return channels / groups;
  }
};

// A convolution and a pointwise one that reads it, in one launch. The head's result stays in shared
// memory, and also goes to its target if that has data.
struct ConvPair {
  Conv head, tail;
  int channel;  // where the head's result starts among the tail's channels
};

struct Depthwise {
  int batch;
  Maps source;
  Window window;
  Halves const* weights;  // null for a mean
  bool countsPads;        // in a mean
  Finish finish;
};

// A convolution and a depthwise one that reads it, in one launch. A block makes the pixels under
// its tile of the tail, so neighbours both make those along their border.
struct DepthwisePair {
  Conv head;
  Depthwise tail;
  int channel;          // where the tail's source starts among the head's filters
  int privateChannels;  // so many of the head's first filters need not go to its target
};

enum class Operation { Add, Mul };

struct Elementwise {
  int batch;
  Maps target, source;
  Maps other;  // may have no data
  Operation operation;
  bool broadcasts;
  Halves const* weights;  // scales and then shifts, or null
  Activation activation;
  bool isTable;  // `other` is one image for all, and one pack of it may stand for all channels
};

struct Norm {
  int batch;
  Maps target, source;
  int channels;  // without the padding
  bool centres;
  float epsilon;
  Halves const* weights;  // gains and then biases
  Activation activation;
};

// Each image's pixels, one source after the other.
struct Join {
  int batch;
  Maps target;
  Maps sources[kMostSources];
};

enum class Reduction { Max, Mean };
enum class Interpolation { Nearest, HalfPixel, AlignCorners };

struct Attention {
  int batch;
  Maps target, queries, keys, values;
  int heads;
  float scale;
};

// Maps or tokens of TensorRT's.
struct Outside {
  void* data;
  Features features;
  Size size;
  int pitch;  // from one pixel to the next, if it is channels-last
};

void depthwise(Depthwise const& step, Queue queue);
void elementwise(Elementwise const& step, Queue queue);
void globalPool(int batch, Maps target, Maps source, Reduction reduction, Queue queue);
void resize(int batch, Maps target, Maps source, Interpolation interpolation, Queue queue);
void norm(Norm const& step, Queue queue);
void join(Join const& step, Queue queue);
void attention(Attention const& step, Queue queue);
void load(Maps target, Outside input, Queue queue);
// Of at most four channels. The image is moved by `margin` onto zeros.
void loadBlocks(Maps target, Outside input, Size margin, Queue queue);
void store(Outside output, Maps source, Queue queue);

}  // namespace trtsurgeon::kernels::steps
