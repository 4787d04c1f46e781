#include <cublas_v2.h>

#define TRY_BLAS(call) do { if (const int status_ = (call)) return FLUID_CUBLAS_ERRORS + status_; } while (0)

// With a workspace of its own, the library allocates nothing while a graph is captured. Setting
// the stream forgets the workspace, so that comes first.
extern "C" int fluid_open(fluid_pool *pool) {
    const size_t workspace_bytes = 32 << 20;
    cublasHandle_t handle;
    TRY_BLAS(cublasCreate(&handle));
    pool->library = handle;
    TRY(cudaMalloc(&pool->library_workspace, workspace_bytes));
    TRY_BLAS(cublasSetStream(handle, pool->stream));
    TRY_BLAS(cublasSetWorkspace(handle, pool->library_workspace, workspace_bytes));
    return 0;
}

extern "C" int fluid_close(fluid_pool *pool) {
    if (pool->library) TRY_BLAS(cublasDestroy((cublasHandle_t)pool->library));
    return cudaFree(pool->library_workspace);
}

// Strides in elements: between matrices, along the rows or columns, and along the depth.
template <typename T> struct matrices {
    const T *data;
    int64_t batch, outer, depth;
};

// BLAS is column-major, so a row-major A B is, to it, the transpose of B times that of A.
template <typename T>
static int multiply(const fluid_pool *pool, cudaDataType type, cublasComputeType_t precision,
                    matrices<T> a, matrices<T> b, T *c, int batch, int rows, int columns, int depth,
                    int run) {
    const bool b_is_upright = b.outer == 1, a_is_upright = a.depth == 1;
    const T one = 1, zero = 0;
    for (int k = 0; k < depth; k += run)
        TRY_BLAS(cublasGemmStridedBatchedEx(
            (cublasHandle_t)pool->library, b_is_upright ? CUBLAS_OP_N : CUBLAS_OP_T,
            a_is_upright ? CUBLAS_OP_N : CUBLAS_OP_T, columns, rows, depth - k < run ? depth - k : run, &one,
            b.data + k * b.depth, type, (int)(b_is_upright ? b.depth : b.outer), b.batch,
            a.data + k * a.depth, type, (int)(a_is_upright ? a.outer : a.depth), a.batch,
            k ? &one : &zero, c, type, columns, (int64_t)rows * columns, batch, precision, CUBLAS_GEMM_DEFAULT));
    return 0;
}
