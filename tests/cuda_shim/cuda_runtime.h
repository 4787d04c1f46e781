// The calls of the CUDA runtime that fluid makes, as NVIDIA's reference describes them. Work that
// is put on a stream runs only when the stream is waited for, so a missing wait shows.
// SHIM_FAIL="function status" makes that function fail, and SHIM_LOG=FILE lists such functions
// there as they are called. SHIM_DEVICES is the number of devices, which share one memory.

#ifndef SHIM_CUDA_RUNTIME_H
#define SHIM_CUDA_RUNTIME_H
#include <stdint.h>
#include <sys/mman.h>

#include "threads.h"

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorNotReady = 600,
    cudaErrorLaunchFailure = 719,
    cudaErrorStreamCaptureUnsupported = 900,
    cudaErrorUnknown = 999
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaStreamNonBlocking, cudaStreamCaptureModeRelaxed, cudaMemPoolAttrReleaseThreshold };
enum { cudaMemAllocationTypePinned = 1, cudaMemLocationTypeDevice = 1 };
enum { cudaDevAttrComputeCapabilityMajor = 75, cudaDevAttrComputeCapabilityMinor = 76 };

namespace shim {

// No standard containers: their headers would triple the time that each test takes to build.
struct task {
    virtual cudaError_t run() = 0;
    virtual ~task() {}
    task *next = nullptr;
};

struct queue {
    task *first = nullptr, **last = &first;
    bool is_capturing = false;
    int owners = 1;

    template <typename Work> cudaError_t add(Work work) {
        struct closure : task {
            Work work;
            closure(Work work) : work(work) {}
            cudaError_t run() override { return work(); }
        };
        *last = new closure(work), last = &(*last)->next;
        return cudaSuccess;
    }

    cudaError_t run() {
        for (task *each = first; each; each = each->next)
            if (const cudaError_t status = each->run()) return status;
        return cudaSuccess;
    }

    void clear() {
        while (task *const each = first) first = each->next, delete each;
        last = &first;
    }
};

static cudaError_t planned_failure(const char *function) {
    if (FILE *const log = getenv("SHIM_LOG") ? fopen(getenv("SHIM_LOG"), "a") : nullptr)
        fprintf(log, "%s\n", function), fclose(log);
    const char *const plan = getenv("SHIM_FAIL");
    const size_t length = strlen(function);
    const bool is_due = plan && !strncmp(plan, function, length) && plan[length] == ' ';
    return (cudaError_t)(is_due ? atoi(plan + length) : 0);
}
#define MAY_FAIL() if (const cudaError_t planned = shim::planned_failure(__func__)) return planned

// Device memory starts out as NaN, and ends at a page that faults.
static struct allocation {
    char *mapping, *data;
    size_t mapped, bytes;
    allocation *next;
} *allocations;

static cudaError_t allocate(void **data, size_t bytes) {
    const size_t page = 1 << 16, rounded = (bytes + 15) / 16 * 16;
    const size_t usable = (rounded + page - 1) / page * page;
    if (bytes > 1ull << 32) return cudaErrorMemoryAllocation;
    char *const mapping = (char *)mmap(0, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(mapping, usable, PROT_READ | PROT_WRITE);
    *data = memset(mapping + usable - rounded, 0xff, rounded);
    allocations = new allocation{mapping, (char *)*data, usable + page, bytes, allocations};
    return cudaSuccess;
}

static cudaError_t release(void *data) {
    for (allocation **link = &allocations; *link; link = &(*link)->next) {
        allocation *const found = *link;
        if (found->data != data) continue;
        munmap(found->mapping, found->mapped);
        *link = found->next, delete found;
        return cudaSuccess;
    }
    return data ? cudaErrorInvalidValue : cudaSuccess;
}

static bool is_on_device(const void *data, size_t bytes) {
    for (allocation *each = allocations; each; each = each->next)
        if (each->data <= data && (const char *)data + bytes <= each->data + each->bytes) return true;
    return false;
}

static queue *streams[8];
static int stream_count;
static int current_device;

static int device_count() { return getenv("SHIM_DEVICES") ? atoi(getenv("SHIM_DEVICES")) : 1; }

}  // namespace shim

typedef shim::queue *cudaStream_t, *cudaGraph_t, *cudaGraphExec_t;
typedef void *cudaMemPool_t;
struct cudaMemPoolProps { int allocType; struct { int type, id; } location; };
struct cudaLaunchConfig_t { dim3 gridDim, blockDim; size_t dynamicSmemBytes; cudaStream_t stream; };

static const char *cudaGetErrorString(cudaError_t) { return "emulated failure"; }
static cudaError_t cudaGetDeviceCount(int *count) { MAY_FAIL(); return *count = shim::device_count(), cudaSuccess; }
static cudaError_t cudaGetDevice(int *device) { return *device = shim::current_device, cudaSuccess; }

static cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= shim::device_count()) return cudaErrorInvalidValue;
    return shim::current_device = device, cudaSuccess;
}

static cudaError_t cudaDeviceGetAttribute(int *value, int attribute, int) {
    return *value = attribute == cudaDevAttrComputeCapabilityMajor ? 9 : 0, cudaSuccess;
}

static cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    return shim::streams[shim::stream_count++] = *stream = new shim::queue, cudaSuccess;
}

static cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (stream->is_capturing) return cudaErrorStreamCaptureUnsupported;
    const cudaError_t status = stream->run();
    stream->clear();
    MAY_FAIL();
    return status;
}

// Each time that it is asked, a stream has got one task further.
static cudaError_t cudaStreamQuery(cudaStream_t stream) {
    shim::task *const done = stream->first;
    if (!done) return cudaSuccess;
    if (const cudaError_t status = done->run()) return status;
    if (!(stream->first = done->next)) stream->last = &stream->first;
    return delete done, cudaErrorNotReady;
}

static cudaError_t cudaDeviceSynchronize() {
    MAY_FAIL();
    for (int i = 0; i < shim::stream_count; i++)
        if (const cudaError_t status = cudaStreamSynchronize(shim::streams[i])) return status;
    return cudaSuccess;
}

static cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *) { return *pool = pool, cudaSuccess; }
static cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, int, void *) { return cudaSuccess; }
static cudaError_t cudaMalloc(void **data, size_t bytes) { return shim::allocate(data, bytes); }
static cudaError_t cudaFree(void *data) { return shim::release(data); }
static cudaError_t cudaMallocHost(void **data, size_t bytes) { MAY_FAIL(); return *data = malloc(bytes), cudaSuccess; }
static cudaError_t cudaFreeHost(void *data) { return free(data), cudaSuccess; }

static cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes, cudaMemPool_t, cudaStream_t) {
    MAY_FAIL();
    return shim::allocate(data, bytes);
}

static cudaError_t cudaFreeAsync(void *data, cudaStream_t stream) {
    MAY_FAIL();
    return stream->add([=] { return shim::release(data); });
}

static cudaError_t cudaMemsetAsync(void *data, int byte, size_t bytes, cudaStream_t stream) {
    return stream->add([=] { return memset(data, byte, bytes), cudaSuccess; });
}

static cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
    MAY_FAIL();
    if (shim::is_on_device(to, bytes) != (kind != cudaMemcpyDeviceToHost)) return cudaErrorInvalidValue;
    if (shim::is_on_device(from, bytes) != (kind != cudaMemcpyHostToDevice)) return cudaErrorInvalidValue;
    return stream->add([=] { return memcpy(to, from, bytes), cudaSuccess; });
}

// Arguments are copied when the launch is enqueued.
template <typename... Parameters, typename... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *configuration,
                                      void (*kernel)(Parameters...), Arguments... arguments) {
    MAY_FAIL();
    const unsigned blocks = configuration->gridDim.x, threads = configuration->blockDim.x;
    if (!blocks || blocks >> 31 || !threads || threads > shim::MAX_THREADS) return cudaErrorInvalidConfiguration;
    if ((sizeof(Parameters) + ... + 0) > 4096) return cudaErrorInvalidValue;
    auto call = [=] { kernel(arguments...); };
    return configuration->stream->add([=]() mutable {
        const auto run = [](void *bound) { (*(decltype(call) *)bound)(); };
        return shim::run_grid(blocks, threads, run, &call) ? cudaSuccess : cudaErrorLaunchFailure;
    });
}

static cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    if (stream->first || stream->is_capturing) return cudaErrorStreamCaptureUnsupported;
    return stream->is_capturing = true, cudaSuccess;
}

static cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    (*graph = new shim::queue)->first = stream->first;
    stream->first = nullptr, stream->last = &stream->first, stream->is_capturing = false;
    return cudaSuccess;
}

static cudaError_t cudaGraphInstantiate(cudaGraphExec_t *runnable, cudaGraph_t graph, uint64_t) {
    MAY_FAIL();
    return graph->owners++, *runnable = graph, cudaSuccess;
}

static cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    if (!--graph->owners) graph->clear(), delete graph;
    return cudaSuccess;
}

static cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }

static cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    MAY_FAIL();
    return stream->add([=] { return graph->run(); });
}

#endif
