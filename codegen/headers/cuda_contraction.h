INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <typename T> INLINE T multiply_add(T a, T b, T c) {
    return (T)((uint64_t)a * (uint64_t)b + (uint64_t)c);
}

// One factor's tile of Outer rows or columns by Step of the depth, on its way to shared memory.
// Adjacent threads take adjacent addresses, whichever way the factor lies.
// `along_depth` says where a step of the depth lies.
template <typename T, int Outer, int Step, bool IsAlongDepth, typename AlongDepth>
struct factor {
    enum {
        outer = Outer,
        step = Step,
        // The padding spreads a transposing write over the banks, and keeps rows 16-byte aligned.
        row = Outer + 4,
        each = (Outer * Step + FLUID_BLOCK_THREADS - 1) / FLUID_BLOCK_THREADS
    };
    const T *data;
    int64_t stride;
    AlongDepth along_depth;
    T held[each];

    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) {
        UNROLL for (int i = 0; i < each; i++) {
            const unsigned at = threadIdx.x + i * FLUID_BLOCK_THREADS;
            if (Outer * Step % FLUID_BLOCK_THREADS && at >= Outer * Step) break;
            visit(held[i], IsAlongDepth ? at / Step : at % Outer, IsAlongDepth ? at % Step : at / Outer);
        }
    }

    // What lies past an edge is zero.
    __device__ __forceinline__ void fetch(int64_t first, int64_t end, int64_t k0, int64_t depth) {
        const T *const corner = data + first * stride;
        const int outers = (int)least(end - first, Outer), steps = (int)least(depth - k0, Step);
        for_each([&](T &x, int o, int k) {
            x = o < outers && k < steps ? corner[o * stride + along_depth(k0 + k)] : (T)0;
        });
    }

    __device__ __forceinline__ void post(T *tile) {
        for_each([&](T &x, int o, int k) { tile[k * row + o] = x; });
    }
};

// The block computes rows [top, bottom) and columns [left, right), a tile at a time. Each thread
// sums Rows x Columns results in registers, while the next step's factors are already in flight.
// As on the CPU, the terms are added in runs of 256, and the runs in Total if `is_wide`.
template <typename T, typename Total, int Rows, int Columns, typename A, typename B, typename Epilogue>
INLINE void contract(A a, B b, int64_t top, int64_t bottom, int64_t left, int64_t right,
                     int64_t depth, bool is_wide, Epilogue epilogue) {
    T *const a_tile = (T *)shared_memory, *const b_tile = a_tile + A::step * A::row;
    const int row = threadIdx.x / (B::outer / Columns) * Rows;
    const int column = threadIdx.x % (B::outer / Columns) * Columns;
    _Pragma("unroll 1") for (int64_t m = top; m < bottom; m += A::outer) {
        _Pragma("unroll 1") for (int64_t n = left; n < right; n += B::outer) {
            T sum[Rows][Columns] = {};
            Total total[Rows][Columns] = {};
            a.fetch(m, bottom, 0, depth);
            b.fetch(n, right, 0, depth);
            _Pragma("unroll 1") for (int64_t k0 = A::step;; k0 += A::step) {
                a.post(a_tile);
                b.post(b_tile);
                __syncthreads();
                if (k0 < depth) {
                    a.fetch(m, bottom, k0, depth);
                    b.fetch(n, right, k0, depth);
                }
                _Pragma("unroll 8") for (int k = 0; k < A::step; k++) {
                    const auto x = *(const lanes<T, Rows> *)(a_tile + k * A::row + row);
                    const auto y = *(const lanes<T, Columns> *)(b_tile + k * B::row + column);
                    UNROLL for (int r = 0; r < Rows; r++)
                        UNROLL for (int c = 0; c < Columns; c++)
                            sum[r][c] = multiply_add(x[r], y[c], sum[r][c]);
                }
                __syncthreads();
                if (k0 >= depth) break;
                if (k0 % 256) continue;
                UNROLL for (int r = 0; r < Rows; r++)
                    UNROLL for (int c = 0; c < Columns; c++) {
                        const Total so_far = total[r][c] + sum[r][c];
                        total[r][c] = is_wide ? so_far : (T)so_far, sum[r][c] = 0;
                    }
            }
            UNROLL for (int r = 0; r < Rows; r++)
                UNROLL for (int c = 0; c < Columns; c++)
                    if (m + row + r < bottom && n + column + c < right)
                        epilogue(m + row + r, n + column + c, depth > 256 ? (T)(total[r][c] + sum[r][c]) : sum[r][c]);
        }
    }
}
