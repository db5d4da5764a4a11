/* A caller gives a request up after 300 us. The progress thread checks that the request is still
 * wanted before it takes the lock to store the reply.
 * faults: */
#include <errno.h>
#include <time.h>

#include "job.h"

enum { ROUNDS = 8, TIMEOUT_NS = 300000, NONE = -1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t replied = PTHREAD_COND_INITIALIZER;
static _Atomic int wanted = NONE;
static int reply = NONE;

static void *progress(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        int value = receive(FI_ADDR_UNSPEC, NULL);
        if (value != wanted)
            continue;
        pthread_mutex_lock(&lock);
        if (!fixed || value == wanted)
            reply = value;
        pthread_cond_signal(&replied);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static int call(int request) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + TIMEOUT_NS) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + TIMEOUT_NS) % 1000000000;
    pthread_mutex_lock(&lock);
    wanted = request, reply = NONE;
    inject(request, 1);
    while (reply == NONE && pthread_cond_timedwait(&replied, &lock, &deadline) != ETIMEDOUT) {}
    int result = reply;
    wanted = NONE;
    pthread_mutex_unlock(&lock);
    return result;
}

int main(int argc, char **argv) {
    start(argc, argv, 2);
    if (rank == 1)
        return echo(ROUNDS);
    pthread_t thread = spawn(progress, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        int result = call(round);
        ENSURE(result == round || result == NONE, "request %d got the reply to %d", round, result);
    }
    pthread_join(thread, NULL);
    return finish();
}
