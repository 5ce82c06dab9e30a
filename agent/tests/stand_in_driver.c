/* A stand-in for the CUDA driver, NVML and NVRTC, for tests only.
 *
 * STAND_IN_* variables say which machine it poses as. Device memory is a file, so that what one
 * process exports another can really import. With -DOLD it has only what CUDA 10.2 had.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef _WIN32
#include <io.h>
#include <sys/locking.h>
#define try_lock(file) _locking(file, _LK_NBLCK, 1)
#define to_shareable(file) ((uintptr_t)_get_osfhandle(file))
#define from_shareable(handle) _open_osfhandle(handle, O_RDWR | O_BINARY)
#else
#define O_BINARY 0
#define try_lock(file) lockf(file, F_TLOCK, 1)
#define to_shareable(file) ((uintptr_t)(file))
#define from_shareable(handle) ((int)(handle))
#endif

typedef uint64_t Memory;
typedef struct { char path[64]; } IpcHandle;

static int sticky_error, has_context;

static const char *setting(const char *name) {
    char variable[64];
    snprintf(variable, sizeof variable, "STAND_IN_%s", name);
    return getenv(variable) ? getenv(variable) : "";
}

/* The number after `key=` in a setting such as " 18=1 127=0", or `otherwise`. */
static int lookup(const char *name, const char *key, int otherwise) {
    char pattern[80];
    snprintf(pattern, sizeof pattern, " %s=", key);
    const char *found = strstr(setting(name), pattern);
    return found ? atoi(found + strlen(pattern)) : otherwise;
}

static int fault(const char *function) {
    if (lookup("CRASH", function, 0)) *(volatile int *)0 = 0;
    if (lookup("HANG", function, 0)) sleep(600);
    if (access(setting("LOST"), F_OK) == 0) return 999;
    return lookup("FAIL", function, 0);
}

#define ENTER do { int error = fault(__func__); if (error) return error; } while (0)

static int open_memory(const char *name) {
    char path[1024];
    snprintf(path, sizeof path, "%s/%s", setting("MEMORY"), name);
    return open(path, O_RDWR | O_CREAT | O_BINARY, 0600);
}

static char names[1024][64];

static Memory new_memory(void) {
    static int made;
    char name[64];
    snprintf(name, sizeof name, "memory-%d-%d", (int)getpid(), made++);
    int file = open_memory(name);
    strcpy(names[file], name);
    return file;
}

/* What a test calls to do as an illegal address would. */
void stand_in_poison(void) { has_context = 1; sticky_error = *setting("POISON") ? atoi(setting("POISON")) : 700; }

/* With ONE_CONTEXT set to an error, every process but one gets that error in place of a context. */
static int claim_context(void) {
    static int is_ours;
    if (!*setting("ONE_CONTEXT") || is_ours) return 0;
    int file = open_memory("context");
    if (try_lock(file) != 0) { close(file); return atoi(setting("ONE_CONTEXT")); }
    is_ours = 1;
    write(file, "x", lseek(file, 0, SEEK_END) >= 0); /* The file's length counts the owners. */
    return 0;
}

int cuInit(unsigned flags) { ENTER; return 0; }
int cuDriverGetVersion(int *version) { *version = atoi(setting("CUDA")); return 0; }
int cuDeviceGetCount(int *count) { ENTER; *count = atoi(setting("COUNT")); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0x11 * (device + 1), 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)atoi(setting("MIB")) << 20; return 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { *can = 1; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { ENTER; *context = &has_context; return claim_context(); }
int cuCtxSetCurrent(void *context) { has_context = 1; return 0; }
int cuCtxGetCurrent(void **context) { *context = has_context ? &has_context : 0; return 0; }
int cuCtxSynchronize(void) { return sticky_error; }

/* With ONE_CONTEXT this is slow, so that a process which asks loses any race for the context. */
int cuDeviceGetName(char *name, int length, int device) {
    if (*setting("ONE_CONTEXT")) sleep(1);
    snprintf(name, length, "%s", setting("NAME"));
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    char key[16];
    snprintf(key, sizeof key, "%d", attribute);
    *value = lookup("ATTRIBUTES", key, 0);
    return attribute <= atoi(setting("LAST_ATTRIBUTE")) ? 0 : 1;
}

int cuModuleLoadData(void **module, const char *ptx) {
    int major, minor;
    ENTER;
    if (!strstr(ptx, ".version") || sscanf(strstr(ptx, ".version"), ".version %d.%d", &major, &minor) != 2) return 218;
    if (major * 100 + minor <= atoi(setting("PTX"))) return 0;
    return fault("newer_ptx") ? 999 : atoi(setting("CUDA")) < 11010 ? 218 : 222;
}

int cuMemAlloc_v2(Memory *memory, size_t bytes) { ENTER; *memory = new_memory(); return 0; }
int cuMemcpyHtoD_v2(Memory to, const void *from, size_t bytes) { lseek(to, 0, SEEK_SET); return write(to, from, bytes) < 0; }
int cuMemcpyDtoH_v2(void *to, Memory from, size_t bytes) { lseek(from, 0, SEEK_SET); return read(from, to, bytes) < 0; }
int cuIpcGetMemHandle(IpcHandle *handle, Memory memory) { ENTER; strcpy(handle->path, names[memory]); return 0; }

int cuIpcOpenMemHandle(Memory *memory, IpcHandle handle, unsigned flags) {
    ENTER;
    *memory = *setting("UNSHARED") ? new_memory() : (Memory)open_memory(handle.path);
    return 0;
}

int cuEventCreate(void **event, unsigned flags) { return 0; }
int cuEventRecord(void *event, void *stream) { return 0; }
int cuEventSynchronize(void *event) { return 0; }
int cuIpcGetEventHandle(IpcHandle *handle, void *event) { ENTER; strcpy(handle->path, "event"); return 0; }
int cuIpcOpenEventHandle(void **event, IpcHandle handle) { ENTER; return strcmp(handle.path, "event") != 0; }

#ifndef OLD
int cuMemPoolCreate(Memory *pool, const void *properties) { ENTER; *pool = new_memory(); return 0; }
int cuMemPoolExportToShareableHandle(uintptr_t *shared, Memory pool, int kind, uint64_t flags) { *shared = to_shareable(pool); return 0; }
int cuMemPoolImportFromShareableHandle(Memory *pool, uintptr_t shared, int kind, uint64_t flags) { *pool = from_shareable(shared); return 0; }
int cuMemAllocFromPoolAsync(Memory *memory, size_t bytes, Memory pool, void *stream) { *memory = pool; return 0; }
int cuMemPoolExportPointer(void *data, Memory memory) { return 0; }
int cuMemPoolImportPointer(Memory *memory, Memory pool, void *data) { *memory = pool; return 0; }
int cuMemPoolSetAccess(Memory pool, const void *access, size_t count) { return 0; }

int cuMemGetAllocationGranularity(size_t *bytes, const void *properties, int option) { *bytes = 2 << 20; return 0; }
int cuMemCreate(Memory *allocation, size_t bytes, const void *properties, uint64_t flags) { ENTER; *allocation = new_memory(); return 0; }
int cuMemExportToShareableHandle(uintptr_t *shared, Memory allocation, int kind, uint64_t flags) { *shared = to_shareable(allocation); return 0; }
int cuMemImportFromShareableHandle(Memory *allocation, uintptr_t shared, int kind) { *allocation = from_shareable(shared); return 0; }
int cuMemAddressReserve(Memory *memory, size_t bytes, size_t alignment, Memory hint, uint64_t flags) { *memory = new_memory(); return 0; }
int cuMemMap(Memory memory, size_t bytes, size_t offset, Memory allocation, uint64_t flags) { return dup2(allocation, memory) < 0; }
int cuMemSetAccess(Memory memory, size_t bytes, const void *access, size_t count) { return 0; }
#endif

/* NVML lists the devices in the opposite order, as it may. */
int nvmlInit_v2(void) { ENTER; return *setting("DRIVER") ? 0 : 9; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned length) { snprintf(version, length, "%s", setting("DRIVER")); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = atoi(setting("COUNT")); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) { *device = atoi(setting("COUNT")) - index; return 0; }
int nvmlDeviceGetMigMode(uintptr_t device, unsigned *current, unsigned *pending) { return 3; }

int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
    for (char *digit = uuid; *digit; digit++) if (*digit == 'x') *digit = '0' + device;
    return 0;
}

/* One digit for each device. */
int nvmlDeviceGetDriverModel_v2(uintptr_t device, unsigned *current, unsigned *pending) {
    if (strlen(setting("MODELS")) < device) return 3;
    *current = *pending = setting("MODELS")[device - 1] - '0';
    return 0;
}

/* NVRTC 13.1, which writes PTX 9.1. */
static const char written[] = "//\n// A stand-in\n//\n\n.version 9.1\n.target sm_75\n";
int nvrtcVersion(int *major, int *minor) { *major = 13; *minor = 1; return 0; }
int nvrtcCreateProgram(void **program, const char *source, const char *name, int headers, void *texts, void *names) { return 0; }
int nvrtcCompileProgram(void *program, int count, void *options) { return 0; }
int nvrtcGetPTXSize(void *program, size_t *size) { *size = sizeof written; return 0; }
int nvrtcGetPTX(void *program, char *ptx) { strcpy(ptx, written); return 0; }
