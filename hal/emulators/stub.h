/* Code common to both stub libraries. The including file has declared `struct shared`. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

_Static_assert(sizeof(struct shared) == SHARED_BYTES, "struct shared differs in size from the emulator record");
static volatile struct shared *shared;

__attribute__((constructor)) static void map_shared_memory(void) {
    int file = open(SHARED_PATH, O_RDWR);
    /* With no emulator, the memory stays zero and the device reads as unplugged. */
    shared = mmap(0, SHARED_BYTES, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    close(file);
}

static int64_t get_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void sleep_until(int64_t deadline_ns) {
    struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, 0)) {}
}

/* An emulator with no heartbeat for 2 s also counts as unplugged. */
static int is_connected(void) { return !shared->unplugged && get_time_ns() - shared->alive_ns < 2000000000; }
