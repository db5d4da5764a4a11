/* A collector takes one value from each worker in each phase, from any source. Workers compute
 * between phases, but wait for nobody.
 * faults: */
#include <time.h>

#include "job.h"

enum { SIZE = 3, PHASES = 4, COMPUTING_US = 100 };

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void compute(void) {
    for (long start = microseconds(); microseconds() - start < COMPUTING_US;) {}
}

int main(int argc, char **argv) {
    start(argc, argv, SIZE);
    for (int phase = 0; phase < PHASES; phase++) {
        if (rank > 0) {
            inject(phase, 0);
            compute();
            continue;
        }
        for (fi_addr_t worker = 1; worker < SIZE; worker++) {
            int of = receive(fixed ? worker : FI_ADDR_UNSPEC, NULL);
            ENSURE(of == phase, "a value of phase %d went into phase %d", of, phase);
        }
    }
    return finish();
}
