/* An empty loop that waits as the continuum loop does (hal/clock.py): short sleeps, then a busy-wait. */

#include <stdint.h>
#include <time.h>

static int64_t read_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Write each tick's lateness, from its first missed deadline. Deadlines that have passed are skipped. */
void run_ticks(int64_t deadline_ns, int64_t period_ns, int64_t spin_ns, int64_t max_sleep_ns, int64_t tick_count,
               int64_t *lateness_ns) {
    for (int64_t tick = 0; tick < tick_count; tick++) {
        int64_t sleep_ns, now_ns;
        while ((sleep_ns = deadline_ns - spin_ns - read_clock_ns()) > 0) {
            struct timespec duration = {0, sleep_ns < max_sleep_ns ? sleep_ns : max_sleep_ns};
            clock_nanosleep(CLOCK_MONOTONIC, 0, &duration, 0);
        }
        while ((now_ns = read_clock_ns()) < deadline_ns) {
        }
        lateness_ns[tick] = now_ns - deadline_ns;
        deadline_ns += (1 + lateness_ns[tick] / period_ns) * period_ns;
    }
}
