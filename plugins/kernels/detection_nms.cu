#include "kernels/detections.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kSiftThreads = 256;
constexpr int kPacksPerThread = 4;
constexpr int kClassLanes = 8;  // threads that share an anchor's classes

using Lists = CandidateLists;

// One image's candidates. A candidate's index is anchor * score channels + channel.
struct Image {
  DetectionNms const& problem;
  int64_t image;

  __device__ float read(Head const& head, int anchor, int channel) const {
    return load(head.values, head.offset(problem.anchors, image, anchor, channel));
  }

  __device__ DetectionRules const& rules() const { return problem.rules; }
  __device__ int channels() const { return problem.scores.channels; }
  __device__ int scores() const { return problem.anchors * channels(); }
  __device__ int anchorOf(int index) const { return index / problem.scores.channels; }
  __device__ int channelOf(int index) const { return index % problem.scores.channels; }
  __device__ int classOf(int index) const { return channelOf(index) - problem.rules.firstScore; }

  __device__ float weighted(float score, int anchor) const {
    DetectionRules const& rules = problem.rules;
    return rules.objectness ? score * read(problem.scores, anchor, rules.firstScore - 1) : score;
  }

  __device__ Key key(int anchor, int channel, float stored) const {
    int const label = channel - problem.rules.firstScore;
    if (label < 0 || label == problem.rules.background) return kNoKey;
    float const score = weighted(stored, anchor);
    int const index = anchor * problem.scores.channels + channel;
    return score > problem.rules.scoreThreshold ? makeKey(score, index) : kNoKey;
  }

  // For the score at an offset from the image's first.
  __device__ Key keyAt(int offset, float stored) const {
    return problem.scores.channelsFirst
               ? key(offset % problem.anchors, offset / problem.anchors, stored)
               : key(anchorOf(offset), channelOf(offset), stored);
  }

  __device__ Key keyAt(int offset) const {
    return keyAt(offset, load(problem.scores.values, image * scores() + offset));
  }

  __device__ float4 corners(int index) const {
    DetectionRules const& rules = problem.rules;
    int const anchor = anchorOf(index);
    int const first = problem.boxPerClass ? 4 * classOf(index) : 0;
    Head const& head = problem.boxes;
    float4 box{read(head, anchor, first), read(head, anchor, first + 1),
               read(head, anchor, first + 2), read(head, anchor, first + 3)};
    if (problem.priors.data) {
      int64_t const firstPrior = problem.priorsPerImage ? image * problem.anchors : 0;
      box = decode(box, loadFour(problem.priors, firstPrior + anchor));
    }
    if (rules.centreSize) box = cornersFromCentre(box);
    if (!rules.clips) return box;
    auto const clip = [](float value, float most) {
      return value < 0 ? 0 : value > most ? most : value;
    };
    return {clip(box.x, rules.clipWidth), clip(box.y, rules.clipHeight),
            clip(box.z, rules.clipWidth), clip(box.w, rules.clipHeight)};
  }

  __device__ float4 decode(float4 delta, float4 prior) const {
    if (problem.rules.centreSize) {
      return {delta.x * prior.z + prior.x, delta.y * prior.w + prior.y, prior.z * expf(delta.z),
              prior.w * expf(delta.w)};
    }
    delta = sortCorners(delta);
    prior = sortCorners(prior);
    return {delta.x + prior.x, delta.y + prior.y, delta.z + prior.z, delta.w + prior.w};
  }
};

template <class P>
__global__ void __launch_bounds__(kSiftThreads)
    siftKernel(__grid_constant__ DetectionNms const problem, Lists lists, int blocksPerImage) {
  admitSuppression();
  Image const image{problem, blockIdx.x / blocksPerImage};
  int const packs = problem.anchors * problem.scores.channels / P::kLanes;
  P const* const scores = static_cast<P const*>(problem.scores.values.data) + image.image * packs;
  int64_t const first =
      int64_t{blockIdx.x % blocksPerImage} * kPacksPerThread * kSiftThreads + threadIdx.x;

  P loaded[kPacksPerThread];
#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i) {
    int64_t const pack = first + i * kSiftThreads;
    loaded[i] = pack < packs ? scores[pack] : P::filled(NAN);
  }
  // Few scores pass, so only those are worth the arithmetic of finding their place.
  unsigned promising = 0;
#pragma unroll
  for (int bit = 0; bit < kPacksPerThread * P::kLanes; ++bit) {
    float const stored = loaded[bit / P::kLanes].lane[bit % P::kLanes];
    bool const mayPass =
        problem.rules.objectness ? !isnan(stored) : stored > problem.rules.scoreThreshold;
    promising |= unsigned{mayPass} << bit;
  }
  auto const keyOf = [&](unsigned bits) {
    int const bit = __ffs(bits) - 1;
    int const pack = first + bit / P::kLanes * kSiftThreads;
    return image.keyAt(pack * P::kLanes + bit % P::kLanes, scores[pack].lane[bit % P::kLanes]);
  };
  unsigned passing = 0;
  for (unsigned bits = promising; bits != 0; bits &= bits - 1) {
    if (keyOf(bits) != kNoKey) passing |= bits & -bits;
  }
  int64_t slot = reserve(lists, image.image, __popc(passing));
  for (; passing != 0 && slot < lists.capacity; passing &= passing - 1) {
    lists.keys[image.image * lists.capacity + slot++] = keyOf(passing);
  }
}

__global__ void __launch_bounds__(kSiftThreads)
    siftBestKernel(__grid_constant__ DetectionNms const problem, Lists lists, int blocksPerImage) {
  constexpr int kAnchors = kSiftThreads / kClassLanes;
  __shared__ Key partial[kClassLanes][kAnchors];
  admitSuppression();
  Image const image{problem, blockIdx.x / blocksPerImage};
  // Neighbouring threads read neighbouring scores in either layout.
  bool const anchorsFastest = problem.scores.channelsFirst;
  int const lane = anchorsFastest ? threadIdx.x / kAnchors : threadIdx.x % kClassLanes;
  int const place = anchorsFastest ? threadIdx.x % kAnchors : threadIdx.x / kClassLanes;
  int const anchor = blockIdx.x % blocksPerImage * kAnchors + place;

  Key best = kNoKey;
  if (anchor < problem.anchors) {
#pragma unroll 4
    for (int channel = lane; channel < problem.scores.channels; channel += kClassLanes) {
      best = min(best, image.key(anchor, channel, image.read(problem.scores, anchor, channel)));
    }
  }
  partial[lane][place] = best;
  __syncthreads();
  for (int other = 0; other < kClassLanes; ++other) best = min(best, partial[other][place]);
  bool const passes = lane == 0 && best != kNoKey;
  int64_t const slot = reserve(lists, image.image, passes);
  if (passes) lists.keys[image.image * lists.capacity + slot] = best;
}

__global__ void __launch_bounds__(kSuppressThreads)
    detectKernel(__grid_constant__ DetectionNms const problem, Lists lists, Detections outputs) {
  detectUpright(Image{problem, blockIdx.x}, lists, outputs, problem.boxes.values.precision,
                problem.scores.values.precision);
}

Lists listsOf(DetectionNms const& problem, Arena& arena) {
  return carveLists(problem.images, problem.anchors, problem.scores.channels,
                    problem.rules.bestClass, arena);
}

template <class T>
void sift(DetectionNms const& problem, Lists lists, cudaStream_t stream) {
  int const scores = problem.anchors * problem.scores.channels;
  auto const launch = [&](auto kernel, int items, int itemsPerBlock) {
    int const blocks = blocksFor(items, itemsPerBlock);
    launchNext(kernel, {dim3(blocks * problem.images), kSiftThreads}, stream, problem, lists,
               blocks);
  };
  constexpr int kLanes = WidePack<T>::kLanes;
  constexpr int kPacksPerBlock = kPacksPerThread * kSiftThreads;
  if (scores == 0) return;
  if (problem.rules.bestClass) {
    launch(siftBestKernel, problem.anchors, kSiftThreads / kClassLanes);
  } else if (scores % kLanes == 0 &&
             reinterpret_cast<uintptr_t>(problem.scores.values.data) % 16 == 0) {
    launch(siftKernel<WidePack<T>>, scores / kLanes, kPacksPerBlock);
  } else {
    launch(siftKernel<Pack<T, 1>>, scores, kPacksPerBlock);
  }
}

}  // namespace

void listCandidates(DetectionNms const& problem, CandidateLists lists, cudaStream_t stream) {
  bool const isHalf = problem.scores.values.precision == Precision::Half;
  isHalf ? sift<__half>(problem, lists, stream) : sift<float>(problem, lists, stream);
}

size_t detectionNmsWorkspace(DetectionNms const& problem) {
  Arena arena(nullptr);
  listsOf(problem, arena);
  return arena.used();
}

cudaError_t detectionNms(DetectionNms const& problem, Detections outputs, void* workspace,
                         cudaStream_t stream) {
  if (problem.images == 0) return cudaSuccess;
  Arena arena(workspace);
  Lists const lists = listsOf(problem, arena);
  clearWords(lists.counts, problem.images, stream);
  listCandidates(problem, lists, stream);
  launchNext(detectKernel, {dim3(problem.images), kSuppressThreads}, stream, problem, lists,
             outputs);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
