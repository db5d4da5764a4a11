/* A progress thread posts a new receive after each reply, unless it has been told to stop. The main
 * thread tells it so, and closes the endpoint without waiting for it.
 * faults: */
#include <semaphore.h>

#include "job.h"

enum { ROUNDS = 5 };

static sem_t replied;
static _Atomic bool is_stopping, is_closed;

static void *progress(void *unused) {
    static int reply;
    struct fi_cq_entry entry;
    while (!is_stopping) {
        POST(fi_recv(ep, &reply, sizeof reply, NULL, FI_ADDR_UNSPEC, NULL));
        ENSURE(!is_closed, "a receive was posted as the endpoint closed");
        while (!is_stopping && fi_cq_sread(cqs[RECEIVE], &entry, 1, NULL, 1) != 1) {}
        sem_post(&replied);
    }
    return unused;
}

int main(int argc, char **argv) {
    start(argc, argv, 2);
    if (rank == 1)
        return echo(ROUNDS);
    sem_init(&replied, 0, 0);
    pthread_t thread = spawn(progress, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        inject(round, 1);
        sem_wait(&replied);
    }
    is_stopping = true;
    if (fixed)
        pthread_join(thread, NULL);
    is_closed = true;
    MUST(fi_close(&ep->fid));
    if (!fixed)
        pthread_join(thread, NULL);
    return finish();
}
