// cuDNN's C interface.
#include <algorithm>

#include "cudnn_descriptor.h"

using namespace stand_in;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  Type type;
  int64_t rows;
  int64_t columns;
};

struct cudnnActivationStruct {
  float ceiling;
  bool keeps_nan;
};

namespace {

thread_local std::string last_error;

cudnnStatus_t guarded(const std::function<void()>& body) try {
  body();
  return CUDNN_STATUS_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "emulated cuDNN: %s\n", error.what());
  last_error = error.what();
  return CUDNN_STATUS_BAD_PARAM;
}

Held& held(cudnnBackendDescriptor_t handle) { return *static_cast<Held*>(handle); }

size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                       type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

const Engine& engine_of(const Descriptor& plan) {
  return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engines.at(0);
}

float scalar(const void* address) { return *static_cast<const float*>(address); }

}  // namespace

size_t cudnnGetVersion() {
  if (has_quirk("version-9.5")) return 90500;
  if (has_quirk("version-9.10.1")) return 91001;
  return has_quirk("version-10") ? 100000 : CUDNN_VERSION;
}
const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_NOT_SUPPORTED";
}
void cudnnGetLastErrorString(char* message, size_t size) { std::snprintf(message, size, "%s", last_error.c_str()); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return guarded(require_context);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return guarded([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* handle) {
  return guarded([&] { *handle = new Held(new Descriptor{type}); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  return guarded([&] { delete &held(handle); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* items) {
  return guarded([&] {
    require(!held(handle)->is_final, "a final descriptor is changed");
    const auto* bytes = static_cast<const char*>(items);
    auto& attribute = held(handle)->attributes[name] = {type, count, {bytes, bytes + count * size_of(type)}};
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return;
    for (void* part : held(handle)->list<void*>(name)) {
      require(attribute.parts.emplace_back(held(part))->is_final, "a descriptor is used before it is final");
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = *held(handle);
  descriptor.is_final = true;
  const bool is_plan = descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (is_plan && !can_plan(engine_of(descriptor))) return CUDNN_STATUS_NOT_SUPPORTED;
  return guarded([&] {
    if (is_plan) require_context();
    if (descriptor.type != CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) return;
    descriptor.engines = engines_for(descriptor.attributes.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).parts.at(0),
                                     descriptor.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE));
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t* count, void* items) {
  return guarded([&] {
    const Descriptor& descriptor = *held(handle);
    require(descriptor.is_final, "a descriptor is read before it is final");
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64) {
      *count = 1;
      *static_cast<int64_t*>(items) = workspace_bytes;
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
      const Notes& notes = descriptor.engines.at(0).notes;
      *count = std::ssize(notes);
      std::copy_n(notes.begin(), std::min(room, *count), static_cast<cudnnBackendNumericalNote_t*>(items));
    } else {
      require(name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE,
              "an unknown attribute is read");
      *count = std::ssize(descriptor.engines);
      for (int64_t i = 0; i < std::min(room, *count); ++i) {
        Descriptor& part = *held(static_cast<cudnnBackendDescriptor_t*>(items)[i]);
        part.engines = {descriptor.engines[i]};
        part.is_final = true;
      }
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  return guarded([&] {
    require(held(plan)->is_final && held(pack)->is_final, "a descriptor is used before it is final");
    require_warm(held(plan)->is_warm, handle->stream);
    execute(engine_of(*held(plan)), *held(pack), handle->stream);
  });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return guarded([&] { *tensor = new cudnnTensorStruct(); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return guarded([&] { delete tensor; });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t, cudnnDataType_t type,
                                         int n, int c, int h, int w) {
  *tensor = {type_of(type), n, c};
  return guarded([&] { require(n > 0 && c > 0 && h == 1 && w == 1, "only matrices are emulated"); });
}

cudnnStatus_t cudnnCreateActivationDescriptor(cudnnActivationDescriptor_t* function) {
  return guarded([&] { *function = new cudnnActivationStruct(); });
}

cudnnStatus_t cudnnDestroyActivationDescriptor(cudnnActivationDescriptor_t function) {
  return guarded([&] { delete function; });
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t function, cudnnActivationMode_t mode,
                                           cudnnNanPropagation_t nan, double ceiling) {
  *function = {mode == CUDNN_ACTIVATION_RELU ? INFINITY : static_cast<float>(ceiling), nan == CUDNN_PROPAGATE_NAN};
  return guarded([&] {
    require(mode == CUDNN_ACTIVATION_RELU || mode == CUDNN_ACTIVATION_CLIPPED_RELU, "only ReLU is emulated");
  });
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t handle, cudnnActivationDescriptor_t function, const void* alpha,
                                     const cudnnTensorDescriptor_t x_layout, const void* x_data, const void* beta,
                                     const cudnnTensorDescriptor_t y_layout, void* y_data) {
  return guarded([&] {
    require(scalar(alpha) == 1 && scalar(beta) == 0 && x_layout == y_layout, "only a plain activation is emulated");
    launch(handle->stream, "relu", [=, relu = *function, layout = *y_layout] {
      const int64_t count = layout.rows * layout.columns;
      const Array x(x_data, count, layout.type), y(y_data, count, layout.type);
      for (int64_t i = 0; i < count; ++i)
        y.set(i, std::isnan(x[i]) && !relu.keeps_nan ? 0 : std::clamp(x[i], 0.F, relu.ceiling));
    });
  });
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void* alpha, const cudnnTensorDescriptor_t a_layout,
                             const void* a_data, const void* beta, const cudnnTensorDescriptor_t c_layout,
                             void* c_data) {
  return guarded([&] {
    require(scalar(alpha) == 1 && scalar(beta) == 1, "only a plain sum is emulated");
    require(a_layout->rows == 1 && a_layout->columns == c_layout->columns, "the term does not broadcast");
    launch(handle->stream, "add", [=, layout = *c_layout] {
      const Array a(a_data, layout.columns, layout.type), c(c_data, layout.rows * layout.columns, layout.type);
      for (int64_t i = 0; i < layout.rows * layout.columns; ++i) c.set(i, c[i] + a[i % layout.columns]);
    });
  });
}
