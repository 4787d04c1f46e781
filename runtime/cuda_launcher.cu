// Device memory, and calls as replays of a CUDA graph. Everything goes through one stream, and each
// function waits for it before returning, so no other library's stream has anything to wait for.

#include <atomic>
#include <mutex>
#include <string.h>
#include <vector>

#include "cuda_convention.h"
extern "C" {
#include "launcher.h"
#include "cuda_launcher.h"
int PyCapsule_IsValid(void *capsule, const char *name);
void *PyCapsule_GetPointer(void *capsule, const char *name);
}
#include "arguments.h"

enum { MAX_RANK = 16, BLOCK_THREADS = 256, SPARE_BYTES = 256 << 20 };

static int device;
// Graphs are captured on a stream of their own, so that no other work can stray into them.
static cudaStream_t stream, capturing;
static cudaMemPool_t memory_pool;
// Waiting for the whole device would spoil a capture, and any thread may release memory.
static std::mutex capture_mutex;
static std::atomic<int> unreported;
// Once work has failed on the device, nothing there can be trusted again.
static std::atomic<int> fault;

static void report_later(int status) {
    if (status) unreported = status;
}

// Runs `work` with fluid's device current, and leaves the thread's own as it was.
template <typename Work> static int on_device(Work work) {
    int theirs;
    TRY(fault);
    TRY(cudaGetDevice(&theirs));
    if (theirs == device) return work();
    TRY(cudaSetDevice(device));
    const int status = work(), restored = cudaSetDevice(theirs);
    return status ? status : restored;
}

static int finish() {
    if (const int status = cudaStreamSynchronize(stream)) fault = status;
    return fault;
}

int fluid_cuda_open(int *number, int *architecture, uintptr_t *handle) {
    int count, major, minor;
    TRY(cudaGetDeviceCount(&count));
    TRY(cudaGetDevice(&device));
    TRY(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    TRY(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    TRY(cudaStreamCreateWithFlags(&capturing, cudaStreamNonBlocking));
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    TRY(cudaMemPoolCreate(&memory_pool, &properties));
    *number = device, *architecture = 10 * major + minor, *handle = (uintptr_t)stream;
    return 0;
}

const char *fluid_cuda_message(int status) { return cudaGetErrorString((cudaError_t)status); }

// A fault spoils the whole context, so every later call repeats it. Other errors pass.
int fluid_cuda_fault() { return on_device(finish); }

// At every wait, and so on every call, a pool shrinks to its threshold, which counts memory in use.
static int count_in_use(int64_t bytes) {
    static std::atomic<int64_t> in_use;
    uint64_t threshold = (in_use += bytes) + SPARE_BYTES;
    return cudaMemPoolSetAttribute(memory_pool, cudaMemPoolAttrReleaseThreshold, &threshold);
}

struct fluid_memory {
    void *data;
    int64_t bytes;
    std::atomic<int> owners{1};
    std::atomic<bool> was_shared{false};
};

int fluid_cuda_allocate(fluid_memory **memory, char **data, int64_t bytes, int zeroed) {
    return on_device([&] {
        TRY(unreported.exchange(0));
        TRY(cudaMallocFromPoolAsync((void **)data, bytes ? bytes : 1, memory_pool, stream));
        *memory = new fluid_memory{*data, bytes};
        TRY(count_in_use(bytes));
        if (zeroed) TRY(cudaMemsetAsync(*data, 0, bytes, stream));
        return 0;
    });
}

void fluid_cuda_release(fluid_memory *memory) {
    if (--memory->owners) return;
    report_later(on_device([&] {
        // Another library may let go while its own kernels are still to read the memory.
        if (memory->was_shared) {
            const std::lock_guard<std::mutex> not_capturing(capture_mutex);
            TRY(cudaDeviceSynchronize());
        }
        TRY(cudaFreeAsync(memory->data, stream));
        return count_in_use(-memory->bytes);
    }));
    delete memory;
}

int fluid_cuda_copy(void *to, const void *from, int64_t bytes, int is_upload) {
    return on_device([&] {
        const cudaMemcpyKind kind = is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
        if (bytes) TRY(cudaMemcpyAsync(to, from, bytes, kind, stream));
        return finish();
    });
}

struct fluid_replay {
    fluid_pool pool;
    char *pinned;
    cudaGraphExec_t graph;
};

static int enqueue_step(const fluid_cuda_call *call) {
    char *const pinned = call->replay->pinned;
    std::vector<void *> pointers;
    for (int64_t i = 0; i <= call->feeds + call->fetches; i++)
        pointers.push_back(call->device + call->staged[i].offset);
    if (call->upload_end)
        TRY(cudaMemcpyAsync(call->device, pinned, call->upload_end, cudaMemcpyHostToDevice, capturing));
    TRY(((fluid_entry *)call->entry)(pointers.data(), pointers.data() + call->feeds, call->state,
                                     call->workspace, call->sizes, &call->replay->pool, NULL));
    const int64_t start = call->download_start, bytes = call->bytes - start;
    if (!bytes) return 0;
    return cudaMemcpyAsync(pinned + call->upload_end, call->device + start, bytes,
                           cudaMemcpyDeviceToHost, capturing);
}

// The graph holds the state's addresses, so it is captured again whenever they change.
int fluid_cuda_capture(fluid_cuda_call *call) {
    return on_device([&] {
        const std::lock_guard<std::mutex> only_capture(capture_mutex);
        if (!call->replay) call->replay = new fluid_replay{{capturing, NULL, NULL}, NULL, NULL};
        fluid_replay *const replay = call->replay;
        if (!replay->pinned) {
            TRY(((fluid_hook *)call->close)(&replay->pool));
            replay->pool = {capturing, NULL, NULL};
            TRY(((fluid_hook *)call->open)(&replay->pool));
            const int64_t bytes = call->upload_end + call->bytes - call->download_start;
            TRY(cudaMallocHost((void **)&replay->pinned, bytes ? bytes : 1));
        }
        if (replay->graph) TRY(cudaGraphExecDestroy(replay->graph));
        replay->graph = NULL;
        cudaGraph_t graph = NULL;
        TRY(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed));
        int status = enqueue_step(call);
        const int ended = cudaStreamEndCapture(capturing, &graph);
        if (!status) status = ended;
        if (!status) status = cudaGraphInstantiate(&replay->graph, graph, 0);
        const int destroyed = graph ? cudaGraphDestroy(graph) : 0;
        return status ? status : destroyed;
    });
}

void fluid_cuda_close(fluid_cuda_call *call) {
    fluid_replay *const replay = call->replay;
    if (!replay) return;
    report_later(on_device([&] {
        const std::lock_guard<std::mutex> not_capturing(capture_mutex);
        if (replay->graph) TRY(cudaGraphExecDestroy(replay->graph));
        TRY(cudaFreeHost(replay->pinned));
        return ((fluid_hook *)call->close)(&replay->pool);
    }));
    delete replay;
}

struct strided {
    const char *data;
    int64_t count, rank, itemsize, shape[MAX_RANK], strides[MAX_RANK];
};

static __global__ void make_contiguous(char *to, strided from) {
    const int64_t index = (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x;
    if (index >= from.count) return;
    int64_t rest = index, position = 0;
    for (int64_t axis = from.rank - 1; axis >= 0; rest /= from.shape[axis--])
        position += rest % from.shape[axis] * from.strides[axis];
    memcpy(to + index * from.itemsize, from.data + position * from.itemsize, from.itemsize);
}

// The graph reads fixed, aligned addresses, so a feed on the device is copied there too.
static int stage(char *to, const dl_tensor *tensor) {
    strided from = {(const char *)tensor->data + tensor->byte_offset, 1, tensor->rank, tensor->bits / 8, {}, {}};
    bool is_contiguous = true;
    for (int axis = tensor->rank - 1; axis >= 0; from.count *= from.shape[axis--]) {
        from.shape[axis] = tensor->shape[axis];
        from.strides[axis] = tensor->strides ? tensor->strides[axis] : from.count;
        is_contiguous &= from.strides[axis] == from.count || from.shape[axis] == 1;
    }
    if (is_contiguous)
        return cudaMemcpyAsync(to, from.data, from.count * from.itemsize, cudaMemcpyDeviceToDevice, stream);
    cudaLaunchConfig_t configuration = {};
    configuration.gridDim = dim3((unsigned)((from.count + BLOCK_THREADS - 1) / BLOCK_THREADS));
    configuration.blockDim = dim3(BLOCK_THREADS);
    configuration.stream = stream;
    return cudaLaunchKernelEx(&configuration, make_contiguous, to, from);
}

static int run_step(const fluid_cuda_call *call, char *const *objects) {
    const fluid_staged *const feeds = call->staged, *const fetches = feeds + call->feeds;
    TRY(unreported.exchange(0));
    for (int64_t i = 0; i < call->feeds; i++) {
        if (!feeds[i].bytes) continue;
        if (feeds[i].tensor) TRY(stage(call->device + feeds[i].offset, feeds[i].tensor));
        else memcpy(call->replay->pinned + feeds[i].offset, data_of(objects[i], &call->arguments[i]), feeds[i].bytes);
    }
    TRY(cudaGraphLaunch(call->replay->graph, stream));
    for (int64_t i = 0; i < call->fetches; i++)
        if (fetches[i].tensor && fetches[i].bytes)
            TRY(fault = cudaMemcpyAsync(fetches[i].tensor->data, call->device + fetches[i].offset,
                                        fetches[i].bytes, cudaMemcpyDeviceToDevice, stream));
    return finish();
}

int fluid_cuda_launch(fluid_cuda_call *call, uintptr_t values) {
    char *const *const objects = (char *const *)(values + TUPLE_BYTES);
    const int64_t count = call->feeds + call->fetches;
    for (int64_t i = 0; i < count; i++)
        if (!call->staged[i].tensor && !data_of(objects[i], &call->arguments[i])) return -1;
    if (const int status = on_device([&] { return run_step(call, objects); }))
        return FLUID_CUDA_ERRORS + status;
    const auto downloaded = [&](int64_t i) {
        return call->replay->pinned + call->upload_end + call->staged[i].offset - call->download_start;
    };
    for (int64_t check = 0; check < call->checks; check++)
        if (((const int32_t *)downloaded(count))[check]) return (int)check + 1;
    for (int64_t i = call->feeds; i < count; i++)
        if (!call->staged[i].tensor)
            memcpy(data_of(objects[i], &call->arguments[i]), downloaded(i), call->staged[i].bytes);
    return 0;
}

// DLPack's DLManagedTensor, followed by the shape and strides that it points to.
struct shared_tensor {
    dl_tensor tensor;
    fluid_memory *memory;
    void (*deleter)(shared_tensor *);
    int64_t shape[MAX_RANK], strides[MAX_RANK];
};

static void unshare(shared_tensor *shared) {
    fluid_cuda_release(shared->memory);
    delete shared;
}

void *fluid_cuda_share(fluid_memory *memory, const dl_tensor *tensor) {
    shared_tensor *const shared = new shared_tensor{*tensor, memory, unshare, {}, {}};
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; stride *= tensor->shape[axis--])
        shared->shape[axis] = tensor->shape[axis], shared->strides[axis] = stride;
    shared->tensor.shape = shared->shape, shared->tensor.strides = shared->strides;
    memory->owners++, memory->was_shared = true;
    return shared;
}

// A consumer renames the capsule, and calls the deleter itself.
void fluid_cuda_drop_capsule(void *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        unshare((shared_tensor *)PyCapsule_GetPointer(capsule, "dltensor"));
}
