// Matrix products on cuBLASLt. It is column-major, and a row-major matrix is its own transpose there. So it is asked
// for result' = right' left', which also lays its bias along the rows of that, our columns.
#include <cublasLt.h>

#include "calls/libraries.h"
#include "calls/trial.h"
#include "host.h"

namespace ferrule::cudnn {
namespace {

template <typename Handle>
using Owner = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// What cuBLAS advises for Hopper.
constexpr uint64_t most_workspace_bytes = uint64_t{32} << 20;
/// The heuristic is not told that a residual lies apart from the result, which not every kernel allows.
constexpr int most_candidates = 8;

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) refuse(std::string("cuBLASLt gave ") + cublasLtGetStatusName(status));
}

cublasLtHandle_t handle() {
  static cublasLtHandle_t shared = nullptr;
  if (shared == nullptr) check_cublas(cublasLtCreate(&shared));
  return shared;
}

cudaDataType type_of(Precision precision) {
  if (!is_half(precision)) return CUDA_R_32F;
  return precision == Precision::Float16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// For a row-major [down, across], or what lies as [across, down] if the factor is transposed.
Owner<cublasLtMatrixLayout_t> layout_of(const Layer& layer, Product::Factor factor, int64_t down, int64_t across) {
  if (factor.is_transposed) std::swap(down, across);
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, type_of(layer.precision), across, down, across));
  const Owner<cublasLtMatrixLayout_t> owner(layout, cublasLtMatrixLayoutDestroy);
  const auto count = static_cast<int32_t>(std::get<Product>(layer.operation).batch);
  const int64_t stride = factor.is_batched ? down * across : 0;
  if (count == 1) return owner;
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
  check_cublas(
      cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
  return owner;
}

template <typename Type>
void set(const Owner<cublasLtMatmulDesc_t>& operation, cublasLtMatmulDescAttributes_t attribute, Type value) {
  check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(Type)));
}

Owner<cublasLtMatmulDesc_t> operation_of(const Layer& layer, const Product& product) {
  const bool may_use_tf32 = layer.precision == Precision::Tf32;
  cublasLtMatmulDesc_t created = nullptr;
  check_cublas(
      cublasLtMatmulDescCreate(&created, may_use_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const Owner<cublasLtMatmulDesc_t> operation(created, cublasLtMatmulDescDestroy);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, product.right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, product.left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  const cublasLtEpilogue_t biased = layer.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  const cublasLtEpilogue_t plain = layer.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, layer.has(Bias) ? biased : plain);
  // The heuristic reads nothing there, but takes the bias's alignment from this address.
  if (layer.has(Bias)) set<uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, tensor_alignment);
  return operation;
}

Owner<cublasLtMatmulPreference_t> preference(Precision precision) {
  cublasLtMatmulPreference_t created = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&created));
  const Owner<cublasLtMatmulPreference_t> owner(created, cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(created, attribute, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace_bytes);
  // The other ways to finish a sum that is split keep its parts in the result's type.
  if (is_half(precision)) {
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(matrix, uint32_t{tensor_alignment});
  }
  return owner;
}

}  // namespace

Call cublas_product(const Layer& layer) {
  const auto& product = std::get<Product>(layer.operation);
  const auto operation = operation_of(layer, product);
  const auto a = layout_of(layer, product.right, product.inner, product.columns);
  const auto b = layout_of(layer, product.left, product.rows, product.inner);
  const auto d = layout_of(layer, {.is_batched = true}, product.rows, product.columns);

  std::vector<cublasLtMatmulHeuristicResult_t> kernels(most_candidates);
  int count = 0;
  check_cublas(cublasLtMatmulAlgoGetHeuristic(handle(), operation.get(), a.get(), b.get(), d.get(), d.get(),
                                              preference(layer.precision).get(), most_candidates, kernels.data(),
                                              &count));
  kernels.resize(count);

  Candidates candidates;
  for (const cublasLtMatmulHeuristicResult_t& kernel : kernels) {
    if (kernel.state != CUBLAS_STATUS_SUCCESS) continue;
    const auto multiply = [=](const Launch& launch) {
      const ByRole<void*>& at = launch.tensors;
      const float alpha = 1;
      const float beta = layer.has(Residual) ? 1 : 0;
      if (layer.has(Bias)) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at[Bias]);
      check_cublas(cublasLtMatmul(handle(), operation.get(), &alpha, at[Right], a.get(), at[Left], b.get(), &beta,
                                  at[layer.has(Residual) ? Residual : Result], d.get(), at[Result], d.get(),
                                  &kernel.algo, launch.workspace, kernel.workspaceSize,
                                  static_cast<cudaStream_t>(launch.stream)));
    };
    candidates.emplace_back([=] { return Call{multiply, kernel.workspaceSize}; });
  }
  return first_to_pass(candidates, layer, "cuBLASLt has no kernel for this product");
}

}  // namespace ferrule::cudnn
