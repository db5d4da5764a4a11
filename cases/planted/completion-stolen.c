/* Two threads send on one endpoint, the second a little later. Each takes the next completion for
 * its own, and then reuses its request.
 * faults: */
#include "job.h"

struct request {
    struct fi_context context;
    int value;
    _Atomic bool is_done;
};

static struct request requests[2];

static void *send_one(void *argument) {
    struct request *own = argument;
    if (own == &requests[1])
        usleep(300);
    POST(fi_send(ep, &own->value, sizeof own->value, NULL, 1, own));
    do {
        struct fi_cq_entry entry;
        if (fi_cq_sread(cqs[TRANSMIT], &entry, 1, NULL, fixed ? 1 : -1) == 1)
            ((struct request *)entry.op_context)->is_done = true;
    } while (fixed && !own->is_done);
    ENSURE(own->is_done, "a request was reused before its send had completed");
    return NULL;
}

int main(int argc, char **argv) {
    start(argc, argv, 2);
    if (rank == 0) {
        pthread_t threads[] = {spawn(send_one, &requests[0]), spawn(send_one, &requests[1])};
        for (int index = 0; index < 2; index++)
            pthread_join(threads[index], NULL);
    }
    for (int index = 0; rank == 1 && index < 2; index++)
        receive(FI_ADDR_UNSPEC, NULL);
    return finish();
}
