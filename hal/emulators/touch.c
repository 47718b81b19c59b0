/* A stub of OpenHaptics' libHD, with its own 1 kHz thread. touch.py writes the pose and reads the force. */
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

struct shared {
    int64_t alive_ns, unplugged, stalled, error, calibration, docked, poses; /* written by the emulator */
    struct { double transform[16]; int64_t buttons; } pose[4];
    int64_t ticked_ns, updates, misuse;                                      /* written by the library */
    double force_n[3];
};
#include "stub.h"

enum { INVALID_ENUM = 0x100, INVALID_OPERATION = 0x102, WRONG_TYPE = 0x103, BAD_HANDLE = 0x104, EXCEEDED_FORCE = 0x201,
       DEVICE_FAULT = 0x300, ALREADY_OPEN = 0x301, COMM_ERROR = 0x302, ILLEGAL_BEGIN = 0x400, ILLEGAL_END = 0x401,
       FRAME_ERROR = 0x402, SCHEDULER_FULL = 0x501 };
enum { OUTPUT, CLAMPING, RAMPING, LIMIT, ONE_FRAME, CAPABILITIES, FIRST_CAPABILITY = 0x4000 };
enum { HANDLE = 0, INKWELL = 4, CAPACITY = 8 };
#define PEAK_N 3.3
#define FIRST_JOB 0x7f0000000000UL /* a handle that does not fit 32 bits */

struct error { unsigned code; int internal; unsigned device; };
static struct job { unsigned (*callback)(void *); void *user; unsigned short priority; } jobs[CAPACITY];
static unsigned errors[CAPACITY], error_count;
static int opened, lost, in_frame, frames_this_tick, buttons, capabilities[CAPABILITIES];
static volatile int running;
static double transform[16], force_n[3];
static pthread_t thread;

static void push_error(unsigned code) {
    if (code < 0x200 || code >= 0x400) shared->misuse++;
    if (error_count < CAPACITY) errors[error_count++] = code;
}

/* While the scheduler runs, only its callbacks may use the device. */
static void check_thread(void) { if (running && !pthread_equal(thread, pthread_self())) shared->misuse++; }

struct error hdGetError(void) {
    check_thread();
    return (struct error){error_count ? errors[--error_count] : 0, 0, HANDLE};
}

unsigned hdInitDevice(const char *name) {
    int known = !name || (ACCEPTS_NAMES && !strcmp(name, "Default Device"));
    int is_unreachable = !is_connected() || (lost && !REOPENS);
    unsigned code = opened ? ALREADY_OPEN : !known ? DEVICE_FAULT : is_unreachable ? COMM_ERROR : 0;
    if (code) return push_error(code), FAILED_HANDLE;
    opened = 1, lost = 0;
    for (int k = 0; k < CAPABILITIES; k++) capabilities[k] = k != OUTPUT && SAFETY_ON;
    return HANDLE;
}

unsigned hdGetCurrentDevice(void) { return opened ? HANDLE : 0xFFFFFFFF; }
void hdDisableDevice(unsigned device) { if (device == HANDLE && opened) opened = 0; else push_error(BAD_HANDLE); }

void hdBeginFrame(unsigned device) {
    check_thread();
    if (device != HANDLE || !opened) return push_error(BAD_HANDLE);
    if (in_frame || frames_this_tick++) return push_error(ILLEGAL_BEGIN);
    in_frame = 1;
    memset(force_n, 0, sizeof force_n);
    if ((lost |= !is_connected())) return push_error(COMM_ERROR);
    int64_t latest = shared->poses % 4;
    for (int k = 0; k < 16; k++) transform[k] = shared->pose[latest].transform[k];
    buttons = shared->pose[latest].buttons;
}

void hdEndFrame(unsigned device) {
    if (!in_frame) return push_error(ILLEGAL_END);
    in_frame = 0;
    double magnitude_n = sqrt(force_n[0] * force_n[0] + force_n[1] * force_n[1] + force_n[2] * force_n[2]);
    double scale = RENDERS_FORCE && capabilities[OUTPUT] && !shared->error && !lost;
    if (shared->error) push_error(shared->error);
    if (magnitude_n > PEAK_N && capabilities[CLAMPING]) scale *= PEAK_N / magnitude_n;
    else if (magnitude_n > PEAK_N && capabilities[LIMIT]) scale = 0, push_error(EXCEEDED_FORCE);
    for (int k = 0; k < 3; k++) shared->force_n[k] = force_n[k] * scale;
    shared->ticked_ns = get_time_ns();
}

static int is_integer(unsigned key) { return key == 0x2000 || key == 0x2002 || key == 0x2555; }

void hdGetDoublev(unsigned key, double *values) {
    check_thread();
    if (key == 0x2052) memcpy(values, transform, sizeof transform);
    else if (key == 0x2050) memcpy(values, transform + 12, 3 * sizeof *values);
    else if (key == 0x2603 || key == 0x2604) *values = key == 0x2603 ? PEAK_N : 0.88;
    else push_error(is_integer(key) ? WRONG_TYPE : INVALID_ENUM);
}

void hdGetIntegerv(unsigned key, int *value) {
    check_thread();
    if (!is_integer(key)) return push_error(key == 0x2050 || key == 0x2052 ? WRONG_TYPE : INVALID_ENUM);
    *value = key == 0x2000 ? buttons : key == 0x2555 ? INKWELL : shared->docked ? DOCKED_READS : !DOCKED_READS;
}

void hdSetDoublev(unsigned key, const double *values) {
    check_thread();
    if (key != 0x2700) push_error(INVALID_ENUM);
    else if (!in_frame) push_error(FRAME_ERROR);
    else memcpy(force_n, values, sizeof force_n);
}

const char *hdGetString(unsigned key) { return key == 0x2501 ? "Emulated Touch" : key == 0x2504 ? "00000000001" : "stub"; }

static void set_capability(unsigned key, int on) {
    check_thread();
    if (key - FIRST_CAPABILITY < CAPABILITIES) capabilities[key - FIRST_CAPABILITY] = on;
    else push_error(INVALID_ENUM);
}
void hdEnable(unsigned key) { set_capability(key, 1); }
void hdDisable(unsigned key) { set_capability(key, 0); }

unsigned hdCheckCalibration(void) { return shared->calibration; }
void hdUpdateCalibration(unsigned style) {
    check_thread();
    if (UPDATE_SUCCEEDS && style == INKWELL && shared->docked) shared->updates++;
    if (UPDATE_REPORTS_ERROR && error_count < CAPACITY) errors[error_count++] = INVALID_OPERATION; /* not a misuse */
}

unsigned long hdScheduleAsynchronous(unsigned (*callback)(void *), void *user, unsigned short priority) {
    for (int k = 0; k < CAPACITY; k++)
        if (!jobs[k].callback) return jobs[k] = (struct job){callback, user, priority}, FIRST_JOB + k;
    return push_error(SCHEDULER_FULL), 0;
}

void hdUnschedule(unsigned long job) {
    if (job - FIRST_JOB < CAPACITY && jobs[job - FIRST_JOB].callback) jobs[job - FIRST_JOB].callback = 0;
    else push_error(INVALID_OPERATION);
}

static void run_tick(void) {
    frames_this_tick = 0;
    for (unsigned done_mask = 0;;) {
        int next = -1;
        for (int k = 0; k < CAPACITY; k++)
            if (jobs[k].callback && !(done_mask >> k & 1) && (next < 0 || jobs[k].priority > jobs[next].priority))
                next = k;
        if (next < 0) return;
        done_mask |= 1 << next;
        if (!jobs[next].callback(jobs[next].user)) jobs[next].callback = 0;
    }
}

static void *run_scheduler(void *unused) {
    thread = pthread_self();
    for (; running; sleep_until((get_time_ns() / 1000000 + 1) * 1000000))
        if (!shared->stalled) run_tick();
    return 0;
}

void hdStartScheduler(void) { if (!running++) pthread_create(&thread, 0, run_scheduler, 0); }
void hdStopScheduler(void) { if (running) running = 0, pthread_join(thread, 0); }
