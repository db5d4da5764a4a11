/* A progress thread announces each reply on a condition variable. The caller looks for the reply
 * before it takes the lock.
 * faults: */
#include "job.h"

enum { ROUNDS = 5 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t replied = PTHREAD_COND_INITIALIZER;
static _Atomic int replies;

static void *progress(void *unused) {
    while (replies < ROUNDS) {
        receive(FI_ADDR_UNSPEC, NULL);
        pthread_mutex_lock(&lock);
        replies++;
        pthread_cond_signal(&replied);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int main(int argc, char **argv) {
    start(argc, argv, 2);
    if (rank == 1)
        return echo(ROUNDS);
    pthread_t thread = spawn(progress, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        inject(round, 1);
        while (replies == round) {
            pthread_mutex_lock(&lock);
            if (!fixed || replies == round)
                pthread_cond_wait(&replied, &lock);
            pthread_mutex_unlock(&lock);
        }
    }
    pthread_join(thread, NULL);
    return finish();
}
