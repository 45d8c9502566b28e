// Runs many frames through an engine in one call, so that Python's other threads go on meanwhile.
// The host waits only at the end, and uploads the next frames while the engine runs.
#include <algorithm>
#include <cstring>

#include "frames/frames.h"

namespace trtsurgeon::frames {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw status;
}

// In parts, so that the GPU fetches each while the host stages the next.
void upload(Frame const& frame, Job const& job) {
  constexpr int64_t kPartBytes = 256 << 10;
  auto const& [source, staging, start, size, pitch, count] = frame.upload;
  if (!staging)
    check(size == pitch ? cudaMemcpyAsync(frame.pixels, source, size * count,
                                          cudaMemcpyHostToDevice, job.uploads)
                        : cudaMemcpy2DAsync(frame.pixels + start, pitch, source + start, pitch,
                                            size, count, cudaMemcpyHostToDevice, job.uploads));
  int64_t const runsInPart = std::max<int64_t>(kPartBytes / size, 1);
  for (int64_t first = 0; staging && first < count; first += runsInPart) {
    int64_t const runs = std::min(runsInPart, count - first), offset = start + first * pitch;
    uint8_t* const part = staging + first * size;
    for (int64_t run = 0; run < runs; ++run) {
      std::memcpy(part + run * size, source + offset + run * pitch, size);
    }
    check(cudaMemcpy2DAsync(frame.pixels + offset, pitch, part, size, size, runs,
                            cudaMemcpyHostToDevice, job.uploads));
  }
  check(cudaEventRecord(job.uploaded, job.uploads));
  check(cudaStreamWaitEvent(job.stream, job.uploaded));
}

void enqueue(Job const& job) {
  for (int first = 0; first < job.frameCount; first += job.canvases.batch) {
    int const images = std::min(job.canvases.batch, job.frameCount - first);
    for (int image = 0; image < images; ++image) {
      Frame const& frame = job.frames[first + image];
      if (frame.upload.source) upload(frame, job);
      check(fit(frame, job.canvases, image, job.stream));
    }
    if (job.graph) check(cudaGraphLaunch(job.graph, job.stream));
    if (!job.graph && job.enqueue() != 0) throw cudaErrorLaunchFailure;
    check(gather(job.results, images, first, job.stream));
  }
}

}  // namespace

// Null once the results are on the host, or else what went wrong.
extern "C" __attribute__((visibility("default"))) char const* trtsurgeonDetect(Job const* job) {
  try {
    enqueue(*job);
    check(cudaStreamSynchronize(job->stream));
    return nullptr;
  } catch (cudaError_t status) {
    // The caller is about to free the frames.
    cudaStreamSynchronize(job->uploads);
    cudaStreamSynchronize(job->stream);
    cudaGetLastError();
    return cudaGetErrorString(status);
  }
}

}  // namespace trtsurgeon::frames
