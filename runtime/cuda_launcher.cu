// Device memory, and calls as replays of a CUDA graph. Everything goes through one stream, and each
// function waits for it before returning, so no other library's stream has anything to wait for.

#include <atomic>
#include <mutex>
#include <string.h>
#include <vector>

#include "cuda_convention.h"
#include "host.h"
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

int fluid_cuda_open(int local_rank, int *number, int *architecture, uintptr_t *handle) {
    int count, major, minor;
    TRY(cudaGetDeviceCount(&count));
    // A device that the script has chosen stays its own.
    TRY(cudaGetDevice(&device));
    if (local_rank > 0 && device == 0) TRY(cudaSetDevice(device = local_rank % count));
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

// A bucket on the device, and its copy in pinned memory unless MPI takes device memory.
struct bucket {
    void *data, *pinned;
    int count, type;
    int64_t bytes() const { return (int64_t)count * (type == FLUID_F64 || type == FLUID_I64 ? 8 : 4); }
};

// MPI cannot be called from a graph, so a step is one graph for each stretch between two calls of
// the host. `starts` and `finishes` are the exchange that follows the stretch, or -1.
struct stretch {
    cudaGraphExec_t graph;
    int starts, finishes;
};

struct fluid_replay {
    // Stands in for the host while the entry is captured.
    fluid_host recorder;
    const fluid_cuda_call *call;
    fluid_pool pool;
    char *pinned;
    std::vector<stretch> stretches;
    std::vector<bucket> buckets;
};

static int end_stretch(fluid_replay *replay, int status, int starts, int finishes) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable;
    const int ended = cudaStreamEndCapture(capturing, &graph);
    if (!status) status = ended;
    if (!status) status = cudaGraphInstantiate(&runnable, graph, 0);
    if (!status) replay->stretches.push_back({runnable, starts, finishes});
    const int destroyed = graph ? cudaGraphDestroy(graph) : 0;
    return status ? status : destroyed;
}

static int begin_stretch() { return cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed); }

// Where a feed, a fetch or the flags of the checks lie in pinned memory once they are downloaded.
static char *downloaded(const fluid_cuda_call *call, int64_t i) {
    return call->replay->pinned + call->upload_end + call->staged[i].offset - call->download_start;
}

// The checks so far decide whether the host is called.
static int cut(fluid_replay *replay, int starts, int finishes) {
    const fluid_cuda_call *const call = replay->call;
    const int64_t flags = call->feeds + call->fetches;
    if (call->checks)
        TRY(cudaMemcpyAsync(downloaded(call, flags), call->device + call->staged[flags].offset,
                            call->staged[flags].bytes, cudaMemcpyDeviceToHost, capturing));
    const int status = end_stretch(replay, 0, starts, finishes), begun = begin_stretch();
    return status ? status : begun;
}

static int record_start(const fluid_host *host, int number, void *data, int count, int type) {
    fluid_replay *const replay = (fluid_replay *)host;
    replay->buckets.push_back({data, NULL, count, type});
    bucket &each = replay->buckets.back();
    if (!replay->call->host_takes_device) {
        TRY(cudaMallocHost(&each.pinned, each.bytes()));
        TRY(cudaMemcpyAsync(each.pinned, data, each.bytes(), cudaMemcpyDeviceToHost, capturing));
    }
    return cut(replay, number, -1);
}

static int record_finish(const fluid_host *host, int number) {
    fluid_replay *const replay = (fluid_replay *)host;
    const bucket each = replay->buckets[number];
    TRY(cut(replay, -1, number));
    if (!each.pinned) return 0;
    return cudaMemcpyAsync(each.data, each.pinned, each.bytes(), cudaMemcpyHostToDevice, capturing);
}

static int forget_stretches(fluid_replay *replay) {
    for (; !replay->stretches.empty(); replay->stretches.pop_back())
        TRY(cudaGraphExecDestroy(replay->stretches.back().graph));
    for (; !replay->buckets.empty(); replay->buckets.pop_back())
        TRY(cudaFreeHost(replay->buckets.back().pinned));
    return 0;
}

static int enqueue_step(const fluid_cuda_call *call) {
    char *const pinned = call->replay->pinned;
    std::vector<void *> pointers;
    for (int64_t i = 0; i <= call->feeds + call->fetches; i++)
        pointers.push_back(call->device + call->staged[i].offset);
    if (call->upload_end)
        TRY(cudaMemcpyAsync(call->device, pinned, call->upload_end, cudaMemcpyHostToDevice, capturing));
    // Flags are then read before all checks have run, so none may be left from the last call.
    if (call->host && call->checks)
        TRY(cudaMemsetAsync(pointers.back(), 0, call->checks * sizeof(int32_t), capturing));
    TRY(((fluid_entry *)call->entry)(pointers.data(), pointers.data() + call->feeds, call->state,
                                     call->workspace, call->sizes, &call->replay->pool,
                                     call->host ? &call->replay->recorder : NULL));
    const int64_t start = call->download_start, bytes = call->bytes - start;
    if (!bytes) return 0;
    return cudaMemcpyAsync(pinned + call->upload_end, call->device + start, bytes,
                           cudaMemcpyDeviceToHost, capturing);
}

// The graph holds the state's addresses, so it is captured again whenever they change.
int fluid_cuda_capture(fluid_cuda_call *call) {
    return on_device([&] {
        const std::lock_guard<std::mutex> only_capture(capture_mutex);
        if (!call->replay)
            call->replay = new fluid_replay{{NULL, record_start, record_finish, NULL}, call, {capturing, NULL, NULL}, NULL, {}, {}};
        fluid_replay *const replay = call->replay;
        if (!replay->pinned) {
            TRY(((fluid_hook *)call->close)(&replay->pool));
            replay->pool = {capturing, NULL, NULL};
            TRY(((fluid_hook *)call->open)(&replay->pool));
            const int64_t bytes = call->upload_end + call->bytes - call->download_start;
            TRY(cudaMallocHost((void **)&replay->pinned, bytes ? bytes : 1));
        }
        TRY(forget_stretches(replay));
        TRY(begin_stretch());
        return end_stretch(replay, enqueue_step(call), -1, -1);
    });
}

void fluid_cuda_close(fluid_cuda_call *call) {
    fluid_replay *const replay = call->replay;
    if (!replay) return;
    report_later(on_device([&] {
        const std::lock_guard<std::mutex> not_capturing(capture_mutex);
        TRY(forget_stretches(replay));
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

static int failed_check(const fluid_cuda_call *call) {
    const int32_t *const flags = (const int32_t *)downloaded(call, call->feeds + call->fetches);
    for (int check = 0; check < call->checks; check++)
        if (flags[check]) return check + 1;
    return 0;
}

// An exchange starts once the stretch after it has been launched, so the device works meanwhile.
// `stopped` is the status of a check or of the host, if one ended the step.
static int run_stretches(const fluid_cuda_call *call, int *stopped) {
    const fluid_host *const host = (const fluid_host *)call->host;
    const std::vector<stretch> &stretches = call->replay->stretches;
    if (host) host->open(host);
    TRY(cudaGraphLaunch(stretches[0].graph, stream));
    for (size_t next = 1; next < stretches.size(); next++) {
        const stretch &last = stretches[next - 1];
        while (cudaStreamQuery(stream) == cudaErrorNotReady) host->advance(host);
        TRY(finish());
        if ((*stopped = failed_check(call))) return 0;
        if (last.finishes >= 0 && (*stopped = host->finish(host, last.finishes))) return 0;
        TRY(cudaGraphLaunch(stretches[next].graph, stream));
        if (last.starts < 0) continue;
        const bucket &each = call->replay->buckets[last.starts];
        void *const data = each.pinned ? each.pinned : each.data;
        if ((*stopped = host->start(host, last.starts, data, each.count, each.type))) return 0;
    }
    return 0;
}

static int run_step(const fluid_cuda_call *call, char *const *objects, int *stopped) {
    const fluid_staged *const feeds = call->staged, *const fetches = feeds + call->feeds;
    TRY(unreported.exchange(0));
    for (int64_t i = 0; i < call->feeds; i++) {
        if (!feeds[i].bytes) continue;
        if (feeds[i].tensor) TRY(stage(call->device + feeds[i].offset, feeds[i].tensor));
        else memcpy(call->replay->pinned + feeds[i].offset, data_of(objects[i], &call->arguments[i]), feeds[i].bytes);
    }
    TRY(run_stretches(call, stopped));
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
    int stopped = 0;
    if (const int status = on_device([&] { return run_step(call, objects, &stopped); }))
        return FLUID_CUDA_ERRORS + status;
    if (stopped || (stopped = failed_check(call))) return stopped;
    for (int64_t i = call->feeds; i < count; i++)
        if (!call->staged[i].tensor)
            memcpy(data_of(objects[i], &call->arguments[i]), downloaded(call, i), call->staged[i].bytes);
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
