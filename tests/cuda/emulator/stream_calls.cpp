// The driver's functions for streams, events and graphs.

#include <utility>

#include "gpu.h"

namespace ferrule::emulator {

extern "C" {

Result cuStreamCreate(Handle* stream, unsigned flags) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    require(flags <= 1, Result::InvalidValue, "there is no such flag");
    const auto is_over = [](const std::shared_ptr<Stream>& old) { return old.use_count() == 1 && old->is_idle(); };
    std::erase_if(gpu.all_streams, is_over);
    pointee(stream) = gpu.streams.add(gpu.all_streams.emplace_back(std::make_shared<Stream>(flags == 0)));
  });
}

Result cuStreamDestroy_v2(Handle stream) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    gpu.streams[stream]->capture.reset();
    gpu.streams.remove(stream);
  });
}

Result cuStreamSynchronize(Handle handle) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    Stream& stream = gpu.stream(handle);
    if (stream.capture) stream.capture->spoil(Result::CaptureUnsupported, "the stream is capturing");
    gpu.forbid_unless_captures_are_relaxed();
    gpu.enqueue(handle, [] {});
    gpu.wait(stream.end());
  });
}

Result cuLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    require(function != nullptr, Result::InvalidValue, "the function is null");
    gpu.enqueue(stream, [function, data] { function(data); });
  });
}

Result cuEventCreate(Handle* event, unsigned flags) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    require(flags <= 3, Result::InvalidValue, "there is no such flag");
    pointee(event) = gpu.events.add({});
  });
}

Result cuEventDestroy_v2(Handle event) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) { gpu.events.remove(event); });
}

Result cuEventRecord(Handle event, Handle handle) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    Stream& stream = gpu.stream(handle);
    gpu.enqueue(handle, [] {});
    gpu.events[event] = {stream.end(), stream.capture.has_value()};
  });
}

Result cuStreamWaitEvent(Handle stream, Handle handle, unsigned flags) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    const Event& event = gpu.events[handle];
    require(flags == 0 && !event.is_captured, Result::NotSupported, "the emulator captures one stream at a time");
    if (std::optional<Capture>& capture = gpu.stream(stream).capture; capture && event.marker.stream) {
      capture->spoil(Result::CaptureIsolation, "the event was recorded outside the capture");
    }
    gpu.enqueue(stream, [marker = event.marker] { marker.wait(); });
  });
}

Result cuStreamBeginCapture_v2(Handle handle, CaptureMode mode) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    require(handle > 1, Result::CaptureUnsupported, "the legacy stream cannot capture");
    require(mode >= CaptureMode::Global && mode <= CaptureMode::Relaxed, Result::InvalidValue, "there is no such mode");
    Stream& stream = gpu.stream(handle);
    require(!stream.capture, Result::IllegalState, "the stream is already capturing");
    stream.capture = {mode, std::this_thread::get_id()};
  });
}

Result cuStreamIsCapturing(Handle stream, int* status) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    const std::optional<Capture>& capture = gpu.stream(stream).capture;
    pointee(status) = !capture ? 0 : capture->is_invalidated ? 2 : 1;
  });
}

Result cuStreamEndCapture(Handle handle, Handle* graph) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    pointee(graph) = 0;
    Stream& stream = gpu.stream(handle);
    require(stream.capture.has_value(), Result::IllegalState, "the stream is not capturing");
    require(stream.capture->mode == CaptureMode::Relaxed || stream.capture->thread == std::this_thread::get_id(),
            Result::CaptureWrongThread, "another thread began the capture");
    Capture capture = *std::exchange(stream.capture, std::nullopt);
    require(!capture.is_invalidated, Result::CaptureInvalidated, "the capture has already failed");
    *graph = gpu.graphs.add(std::move(capture.graph));
  });
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long flags) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    require(flags == 0, Result::NotSupported, "the emulator lacks those flags");
    pointee(executable) = gpu.executable_graphs.add(gpu.graphs[graph]);
  });
}

Result cuGraphLaunch(Handle executable, Handle stream) {
  return serve(__func__, Needs::Context, [&](Gpu& gpu) {
    if (std::optional<Capture>& capture = gpu.stream(stream).capture) {
      capture->spoil(Result::CaptureUnsupported, "the stream is capturing");
    }
    for (const Work& work : gpu.executable_graphs[executable]) gpu.enqueue(stream, work);
  });
}

Result cuGraphDestroy(Handle graph) {
  return serve(__func__, Needs::Init, [&](Gpu& gpu) { gpu.graphs.remove(graph); });
}

Result cuGraphExecDestroy(Handle executable) {
  return serve(__func__, Needs::Init, [&](Gpu& gpu) { gpu.executable_graphs.remove(executable); });
}

}  // extern "C"
}  // namespace ferrule::emulator
