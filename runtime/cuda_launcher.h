// DLPack's DLTensor, with its nested structures spelled out.
typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

// Device memory that lasts until fluid, and every library that it was shared with, has let go.
typedef struct fluid_memory fluid_memory;

// Where a feed or fetch lies in a call's staging areas. One that is on the device has a tensor.
typedef struct {
    int64_t offset, bytes;
    const dl_tensor *tensor;
} fluid_staged;

// `staged` has the feeds, the fetches, and then the checks' flags. What comes from the host lies
// before `upload_end`, and what goes to it lies from `download_start` to `bytes`.
typedef struct {
    void *entry, *open, *close;
    int64_t feeds, fetches, checks, upload_end, download_start, bytes;
    fluid_argument *arguments;
    fluid_staged *staged;
    void **state;
    char *workspace, *device;
    const int64_t *sizes;
    struct fluid_replay *replay;
    // For a program that sums over ranks: the callbacks, and whether they take device memory.
    const void *host;
    int host_takes_device;
} fluid_cuda_call;

// These return a cudaError_t, or a cuBLAS status as cuda_convention.h says.
// The ranks of a host take its devices in turn.
int fluid_cuda_open(int local_rank, int *device, int *architecture, uintptr_t *stream);
const char *fluid_cuda_message(int status);
int fluid_cuda_fault(void);
int fluid_cuda_allocate(fluid_memory **memory, char **data, int64_t bytes, int zeroed);
int fluid_cuda_copy(void *to, const void *from, int64_t bytes, int is_upload);
int fluid_cuda_capture(fluid_cuda_call *call);

// As fluid_launch. A failure of the device is FLUID_CUDA_ERRORS plus its status.
enum { FLUID_CUDA_ERRORS = 1000000 };
int fluid_cuda_launch(fluid_cuda_call *call, uintptr_t values);

// A destructor has nobody to tell of a failure, so the next call reports it.
void fluid_cuda_release(fluid_memory *memory);
void fluid_cuda_close(fluid_cuda_call *call);

// A DLManagedTensor like `tensor` that keeps `memory` alive, and the destructor for its capsule.
void *fluid_cuda_share(fluid_memory *memory, const dl_tensor *tensor);
void fluid_cuda_drop_capsule(void *capsule);
