/* A sender keeps what FI_EAGAIN refused in a backlog, and lets new messages pass it.
 * faults: eagain:op=send */
#include "job.h"

enum { MESSAGES = 12 };

static int backlog[MESSAGES], first, waiting;

static bool is_accepted(int number) {
    long result = fi_inject(ep, &number, sizeof number, 0);
    ENSURE(result == 0 || result == -FI_EAGAIN, "fi_inject failed");
    return result == 0;
}

static void drain(void) {
    fi_cq_read(cqs[TRANSMIT], NULL, 0);
    for (; waiting > 0 && is_accepted(backlog[first]); waiting--)
        first++;
}

int main(int argc, char **argv) {
    start(argc, argv, 2);
    for (int number = 0; number < MESSAGES; number++) {
        if (rank == 0) {
            int came = receive(1, NULL);
            ENSURE(came == number, "message %d came in the place of %d", came, number);
            continue;
        }
        if ((fixed && waiting > 0) || !is_accepted(number))
            backlog[first + waiting++] = number;
        if (number % 4 == 3)
            drain();
    }
    while (waiting > 0)
        drain();
    return finish();
}
