// A stand-in for the CUDA driver whose "device memory" is the heap, for faults that a real GPU
// does not have on demand. STUB_DRIVER is its version, STUB_INIT the status of cuInit, and
// STUB_MEMORY the largest allocation. STUB_BUSY names a file: the first process to create it finds
// the memory taken, for as many allocations as one case tries. While the file `lost` exists, cuInit
// finds no device, and adds a byte to that file.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

#define SUCCEEDS(name) int name(void) { return 0; }
#define CREATES(name) int name(void **made) { *made = (void *)1; return 0; }
#define COPIES(name) int name(void *to, void *from, size_t n) { memcpy(to, from, n); return 0; }

SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuMemHostRegister_v2)
SUCCEEDS(cuMemHostUnregister) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy_v2)
CREATES(cuDevicePrimaryCtxRetain) CREATES(cuCtxGetCurrent) CREATES(cuStreamCreate)
CREATES(cuEventCreate) CREATES(cuModuleLoadData)
COPIES(cuMemcpyHtoDAsync_v2) COPIES(cuMemcpyDtoHAsync_v2) COPIES(cuMemcpyDtoDAsync_v2)

int cuInit(void) {
    const int no_device = 100, lost = open("lost", O_WRONLY | O_APPEND);
    return lost >= 0 && write(lost, ".", 1) ? no_device : setting("STUB_INIT", 0);
}

int cuDriverGetVersion(int *version) { *version = setting("STUB_DRIVER", 13000); return 0; }
int cuGetErrorString(int status, const char **text) { *text = "stub error"; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device) { *device = 0; return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "Stub GPU"); return 0; }
int cuDeviceGetAttribute(int *value) { *value = 9; return 0; }
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 0.01f; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = (size_t)80 << 30; return 0; }
int cuMemHostAlloc(void **memory, size_t bytes) { *memory = malloc(bytes); return 0; }
int cuMemFree_v2(void *memory) { free(memory); return 0; }

int cuMemAlloc_v2(void **memory, size_t bytes) {
    const int out_of_memory = 2;
    static int refusals;
    const char *busy = getenv("STUB_BUSY");
    if (busy && bytes > 1 << 20 && open(busy, O_CREAT | O_EXCL, 0600) >= 0) refusals = 2;
    if (refusals > 0 && refusals--) return out_of_memory;
    if (bytes > (size_t)setting("STUB_MEMORY", 1 << 30)) return out_of_memory;
    return posix_memalign(memory, 512, bytes);
}

int cuMemsetD16Async(uint16_t *to, uint16_t pattern, size_t words) {
    while (words--) to[words] = pattern;
    return 0;
}

int cuModuleGetFunction(intptr_t *kernel, void *module, const char *name) {
    *kernel = strcmp(name, "bnaudit_digest") == 0 ? 2 : 1;
    return 0;
}

// Of all kernels, only the harness's digest does anything.
int cuLaunchKernel(intptr_t kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **arguments) {
    if (kernel != 2) return 0;
    const uint16_t *data = *(uint16_t **)arguments[0];
    for (uint64_t i = 0; i < *(uint64_t *)arguments[1]; i++) {
        uint64_t z = (i << 16 | data[i]) + 1;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        z = (z ^ z >> 27) * 0x94d049bb133111eb;
        **(uint64_t **)arguments[2] += z ^ z >> 31;
    }
    return 0;
}
