/* The sender locks its table of requests and then the endpoint. The progress thread locks the
 * endpoint to read a reply, and then the table.
 * faults: */
#include "job.h"

enum { ROUNDS = 6 };

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER, endpoint = PTHREAD_MUTEX_INITIALIZER;
static int outstanding, replies[ROUNDS];

static void *progress(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        ENSURE(next_entry(RECEIVE, NULL) == 0, "a receive failed");
        pthread_mutex_lock(fixed ? &table : &endpoint);
        pthread_mutex_lock(fixed ? &endpoint : &table);
        outstanding--;
        pthread_mutex_unlock(&table);
        pthread_mutex_unlock(&endpoint);
    }
    return unused;
}

int main(int argc, char **argv) {
    start(argc, argv, 2);
    if (rank == 1)
        return echo(ROUNDS);
    pthread_t thread = spawn(progress, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&table);
        outstanding++;
        pthread_mutex_lock(&endpoint);
        POST(fi_recv(ep, &replies[round], sizeof *replies, NULL, FI_ADDR_UNSPEC, NULL));
        inject(round, 1);
        pthread_mutex_unlock(&endpoint);
        pthread_mutex_unlock(&table);
    }
    pthread_join(thread, NULL);
    return finish();
}
