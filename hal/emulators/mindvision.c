/* A stub of libMVSDK, which mindvision.py supplies with frames. Structs are filled by byte offset, independently of
   the driver's declarations, so that the tests detect a layout error there. */
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { SLOTS = 4, PIXELS = WIDTH * HEIGHT, HANDLE = 1, MONO8 = 0x01080001, MONO12 = 0x01100005, BGR8 = 0x02180015 };
enum { NOT_SUPPORTED = -4, NOT_INITIALIZED = -5, INVALID = -6, OUT_OF_BOUND = -7, TIME_OUT = -12, NO_DEVICE = -16,
       IS_OPENED = -18, LOST_DATA = -26, BULK_ERROR = -34, ACCESS_DENIED = -45 };
#define LINE_US 4.5

struct shared {
    int64_t alive_ns, unplugged, taken, frames, next_ready_ns; /* written by the emulator */
    int64_t playing, rate_hz, exposure_ns, lent_slot;          /* written by the library */
    struct { int64_t ready_ns, ticks, corrupt; uint8_t pixels[PIXELS]; } slots[SLOTS];
};
#include "stub.h"

#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))
#define REQUIRE_CAMERA if (handle != HANDLE || !opened) return INVALID; if (!is_connected()) return BULK_ERROR

static int started, opened, lost;
static int64_t last_frame; /* the number of the last frame returned or dropped */
static unsigned out_format;
/* Settings left by another program. Each corrupts the image unless the driver resets it. */
static int mirrored, triggered, auto_exposure, media_index;
static char resolutions[2][92], media_types[2][40];

int CameraSdkInit(int language) { started = 1; return 0; }
int CameraSetDataDirectory(const char *directory) { return 0; }

int CameraEnumerateDevice(char *list, int *count) {
    static const char *serials[] = {"ANOTHER-CAMERA", SERIAL};
    if (!started) return NOT_INITIALIZED;
    *count = !is_connected() ? 0 : *count < 2 ? *count : 2;
    for (int k = 0; k < *count; k++) {
        char *info = memset(list + 260 * k, 0, 260);
        strcpy(info + 32, "Emulated stereo camera");
        strcpy(info + 128, "stub");
        strcpy(info + 192, "USB3.0");
        strcpy(info + 224, serials[k]);
    }
    return !*count && EMPTY_LIST_IS_ERROR ? NO_DEVICE : 0;
}

int CameraInit(const char *info, int load_mode, int team, int *handle) {
    if (!is_connected()) return NO_DEVICE;
    if (strcmp(info + 224, SERIAL) || shared->taken) return ACCESS_DENIED;
    if (opened) return IS_OPENED;
    opened = mirrored = triggered = auto_exposure = media_index = 1, lost = 0, out_format = BGR8, *handle = HANDLE;
    shared->rate_hz = 0, shared->exposure_ns = 30000000, shared->lent_slot = -1;
    return 0;
}

int CameraUnInit(int handle) { opened = shared->playing = 0; return 0; }

int CameraGetCapability(int handle, char *capability) {
    REQUIRE_CAMERA;
    for (int k = 0; k < 2; k++) {
        AT(int, resolutions[k], 0) = AT(int, media_types[k], 0) = k;
        AT(int, resolutions[k], 68) = WIDTH / (2 - k), AT(int, resolutions[k], 72) = HEIGHT / (2 - k);
        AT(unsigned, media_types[k], 36) = k ? MONO12 : MONO8;
    }
    memset(capability, 0, 344);
    AT(void *, capability, 16) = resolutions, AT(int, capability, 24) = 2;
    AT(void *, capability, 48) = media_types, AT(int, capability, 56) = 2;
    AT(int, capability, 72) = 3, AT(int, capability, 304) = 1;
    AT(int, capability, 216) = HEIGHT, AT(int, capability, 224) = WIDTH;
    return 0;
}

int CameraSetImageResolution(int handle, char *resolution) {
    REQUIRE_CAMERA;
    return AT(int, resolution, 0) == 1 ? 0 : NOT_SUPPORTED;
}

int CameraSetMediaType(int handle, int index) { REQUIRE_CAMERA; return (media_index = index) < 2 ? 0 : OUT_OF_BOUND; }
int CameraSetIspOutFormat(int handle, unsigned code) { REQUIRE_CAMERA; out_format = code; return 0; }
int CameraSetMirror(int handle, int vertical, int on) { REQUIRE_CAMERA; if (!vertical) mirrored = on; return 0; }
int CameraSetRotate(int handle, int quarters) { REQUIRE_CAMERA; return quarters ? NOT_SUPPORTED : 0; }
int CameraSetTriggerMode(int handle, int mode) { REQUIRE_CAMERA; triggered = mode; return 0; }
int CameraSetFrameSpeed(int handle, int index) { REQUIRE_CAMERA; return index < 3 ? 0 : OUT_OF_BOUND; }
int CameraSetAeState(int handle, int on) { REQUIRE_CAMERA; auto_exposure = on; return 0; }
int CameraSetAnalogGainX(int handle, float gain) {
    REQUIRE_CAMERA;
    return gain >= 1 && gain <= 16.5 ? 0 : OUT_OF_BOUND;
}
int CameraGetExposureTime(int handle, double *us) { REQUIRE_CAMERA; *us = shared->exposure_ns * 1e-3; return 0; }

int CameraSetExposureTime(int handle, double us) {
    REQUIRE_CAMERA;
    if (!auto_exposure) shared->exposure_ns = fmax(1, round(us / LINE_US)) * LINE_US * 1000;
    return 0;
}

int CameraSetFrameRate(int handle, int hz) {
    if (SETS_FRAME_RATE) shared->rate_hz = hz;
    return SETS_FRAME_RATE ? 0 : NOT_SUPPORTED;
}

#if OPTIONAL_SYMBOLS
int CameraSetAutoConnect(int handle, int on) { return 0; }
int CameraSetHardwareMirror(int handle, int vertical, int on) { return NOT_SUPPORTED; }
#endif

int CameraClearBuffer(int handle) { REQUIRE_CAMERA; last_frame = shared->frames; return 0; }
int CameraPlay(int handle) { REQUIRE_CAMERA; last_frame = shared->frames, shared->playing = !triggered; return 0; }

/* After a disconnection, the handle stays invalid. */
int CameraConnectTest(int handle) { return (lost |= !is_connected()) ? NO_DEVICE : 0; }

int CameraGetImageBufferPriority(int handle, char *header, uint8_t **pixels, unsigned timeout_ms, unsigned priority) {
    int64_t deadline_ns = get_time_ns() + timeout_ms * 1000000LL;
    if (handle != HANDLE || !opened) return INVALID;
    for (;;) {
        int64_t latest = shared->frames, now = get_time_ns(), wake_ns = shared->next_ready_ns;
        if (CameraConnectTest(handle) && UNPLUG_IS_ERROR) return BULK_ERROR;
        while (latest > last_frame && shared->slots[latest % SLOTS].ready_ns > now)
            wake_ns = shared->slots[latest-- % SLOTS].ready_ns;
        if (latest > last_frame && !lost && shared->lent_slot < 0) { /* no frame until the last buffer is released */
            int64_t oldest = last_frame + 1 > shared->frames - SLOTS + 2 ? last_frame + 1 : shared->frames - SLOTS + 2;
            last_frame = (priority == 1 && HONOURS_NEWEST) || oldest > latest ? latest : oldest;
            break;
        }
        if (now >= deadline_ns) return TIME_OUT;
        if (wake_ns <= now) wake_ns = now + 500000;
        sleep_until(wake_ns < deadline_ns ? wake_ns : deadline_ns);
    }
    int slot = last_frame % SLOTS;
    if (shared->slots[slot].corrupt) return LOST_DATA;
    shared->lent_slot = slot, *pixels = (uint8_t *)shared->slots[slot].pixels;
    memset(header, 0, 64);
    AT(unsigned, header, 0) = media_index ? MONO12 : MONO8, AT(unsigned, header, 4) = PIXELS;
    AT(int, header, 8) = WIDTH, AT(int, header, 12) = HEIGHT;
    AT(unsigned, header, 28) = shared->slots[slot].ticks, AT(unsigned, header, 32) = shared->exposure_ns / 1000;
    return 0;
}

int CameraImageProcess(int handle, const uint8_t *in, uint8_t *out, char *header) {
    int depth = out_format == MONO8 ? 1 : 3;
    if (depth == 1 && !mirrored) memcpy(out, in, PIXELS);
    else for (int k = 0; k < PIXELS * depth; k++) {
        int pixel = k / depth, column = pixel % WIDTH;
        out[k] = in[mirrored ? pixel - column + WIDTH - 1 - column : pixel];
    }
    AT(unsigned, header, 0) = out_format, AT(unsigned, header, 4) = PIXELS * depth;
    return 0;
}

int CameraReleaseImageBuffer(int handle, uint8_t *pixels) { shared->lent_slot = -1; return 0; }
