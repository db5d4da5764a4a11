/*
 * Device memory on a machine with no GPU, for programs that run under `muslin exec`.
 * Define _GNU_SOURCE before any #include.
 */
#ifndef DEVICE_MEMORY_H
#define DEVICE_MEMORY_H

#include <sys/mman.h>
#include <unistd.h>

/*
 * Stands in for cudaMalloc and its kin. `iface` is a name such as "FI_HMEM_CUDA". `*fd` gets a
 * descriptor that serves as the memory's dmabuf. Returns NULL on failure. Free it with munmap.
 */
static inline void *device_alloc(const char *iface, size_t len, int *fd)
{
	void *memory = MAP_FAILED;

	*fd = memfd_create(iface, MFD_CLOEXEC);
	if (*fd >= 0 && ftruncate(*fd, (off_t)len) == 0)
		memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	return memory == MAP_FAILED ? NULL : memory;
}

#endif
