// Runs many frames through an engine in one call, so that Python's other threads go on meanwhile.
// The host waits only at the end, and uploads the next frames while the engine runs.
#include <algorithm>

#include "frames/frames.h"

namespace trtsurgeon::frames {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw status;
}

// The driver stages the bytes faster than a copy of our own to page-locked memory does.
void upload(Frame const& frame, Job const& job) {
  auto const& [source, start, size, pitch, count] = frame.upload;
  check(size == pitch ? cudaMemcpyAsync(frame.pixels, source, size * count, cudaMemcpyHostToDevice,
                                        job.uploads)
                      : cudaMemcpy2DAsync(frame.pixels + start, pitch, source + start, pitch, size,
                                          count, cudaMemcpyHostToDevice, job.uploads));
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
TRTSURGEON_EXPORT char const* trtsurgeonDetect(Job const* job) {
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
