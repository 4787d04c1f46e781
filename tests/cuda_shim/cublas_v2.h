// The calls of cuBLAS that fluid makes, as NVIDIA's reference describes them: matrices are
// column-major, and C = alpha op(A) op(B) + beta C, where C is not read if beta is 0.

#pragma once
#include "cuda_runtime.h"

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasMath_t { CUBLAS_DEFAULT_MATH = 0, CUBLAS_TF32_TENSOR_OP_MATH = 3 };

typedef struct shim_blas { cudaStream_t stream; void *workspace; cublasMath_t math; } *cublasHandle_t;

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

static cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
    return handle->math = math, CUBLAS_STATUS_SUCCESS;
}

// TF32 keeps ten bits of an f32's fraction.
static double operand(double x, cublasMath_t) { return x; }
static float operand(float x, cublasMath_t math) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof x);
    if (math == CUBLAS_TF32_TENSOR_OP_MATH) bits &= ~0x1fffu;
    return memcpy(&x, &bits, sizeof x), x;
}

template <typename T>
static cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t flip_a, cublasOperation_t flip_b,
                           int m, int n, int k, const T *alpha_pointer, const T *a, int lda,
                           long long a_stride, const T *b, int ldb, long long b_stride,
                           const T *beta_pointer, T *c, int ldc, long long c_stride, int batch) {
    if (lda < (flip_a ? k : m) || ldb < (flip_b ? n : k) || ldc < m || !handle->workspace)
        return CUBLAS_STATUS_INVALID_VALUE;
    const T alpha = *alpha_pointer, beta = *beta_pointer;
    const cublasMath_t math = handle->math;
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

#define cublasSgemmStridedBatched gemm<float>
#define cublasDgemmStridedBatched gemm<double>
