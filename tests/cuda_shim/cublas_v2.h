// The calls of cuBLAS that fluid makes, as NVIDIA's reference describes them: matrices are
// column-major, and C = alpha op(A) op(B) + beta C, where C is not read if beta is 0.

#pragma once
#include "cuda_runtime.h"

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cudaDataType { CUDA_R_32F, CUDA_R_64F };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1 };
enum cublasComputeType_t {
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32
};

typedef struct shim_blas { cudaStream_t stream; void *workspace; } *cublasHandle_t;

static cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    return *handle = new shim_blas(), (cublasStatus_t)shim::planned_failure(__func__);
}

static cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }

static cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, handle->workspace = nullptr, CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t) {
    return handle->workspace = workspace, CUBLAS_STATUS_SUCCESS;
}

// TF32 keeps ten bits of an f32's fraction, and bf16 seven.
static double operand(double x, cublasComputeType_t) { return x; }
static float operand(float x, cublasComputeType_t math) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof x);
    if (math == CUBLAS_COMPUTE_32F_FAST_TF32) bits &= ~0x1fffu;
    if (math == CUBLAS_COMPUTE_32F_FAST_16BF) bits &= ~0xffffu;
    return memcpy(&x, &bits, sizeof x), x;
}

template <typename T>
static cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t flip_a, cublasOperation_t flip_b, int m, int n, int k,
    const T *alpha_pointer, const T *a, cudaDataType a_type, int lda, long long a_stride, const T *b,
    cudaDataType b_type, int ldb, long long b_stride, const T *beta_pointer, T *c, cudaDataType c_type,
    int ldc, long long c_stride, int batch, cublasComputeType_t math, cublasGemmAlgo_t) {
    const cudaDataType type = sizeof(T) == 4 ? CUDA_R_32F : CUDA_R_64F;
    if (a_type != type || b_type != type || c_type != type || (math == CUBLAS_COMPUTE_64F) != (type == CUDA_R_64F))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (lda < (flip_a ? k : m) || ldb < (flip_b ? n : k) || ldc < m || !handle->workspace)
        return CUBLAS_STATUS_INVALID_VALUE;
    const T alpha = *alpha_pointer, beta = *beta_pointer;
    handle->stream->add([=] {
        for (long long each = 0; each < batch; each++)
            for (long long column = 0; column < n; column++)
                for (long long row = 0; row < m; row++) {
                    T sum = 0, &to = c[each * c_stride + row + column * ldc];
                    for (long long i = 0; i < k; i++)
                        sum += operand(a[each * a_stride + (flip_a ? i + row * lda : row + i * lda)], math) *
                               operand(b[each * b_stride + (flip_b ? column + i * ldb : i + column * ldb)], math);
                    to = beta ? alpha * sum + beta * to : alpha * sum;
                }
        return cudaSuccess;
    });
    return CUBLAS_STATUS_SUCCESS;
}
