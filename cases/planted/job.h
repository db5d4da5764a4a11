/* What the planted programs share: a job of forked ranks, each with one RDM endpoint.
 *
 * Run each as `muslin exec --on sim:ideal -- PROGRAM [fixed]`. Rank 0 judges the result. */
#pragma once

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_RANKS = 4, NAME_BYTES = 64, TRANSMIT = 0, RECEIVE = 1 };

static int rank;
static bool fixed;
static struct fid_ep *ep;
static struct fid_cq *cqs[2];
static struct {
    pthread_barrier_t barrier;
    char names[MOST_RANKS][NAME_BYTES];
} *shared;

#define ENSURE(condition, ...)            \
    do {                                  \
        if (!(condition)) {               \
            fprintf(stderr, __VA_ARGS__); \
            fputc('\n', stderr);          \
            exit(1);                      \
        }                                 \
    } while (0)

#define MUST(call)                                                         \
    do {                                                                   \
        long result_ = (call);                                             \
        ENSURE(result_ >= 0, "%s: %s", #call, fi_strerror((int)-result_)); \
    } while (0)

/* Posts, and drives progress until the post is accepted. */
#define POST(call)                               \
    do {                                         \
        long posted_;                            \
        while ((posted_ = (call)) == -FI_EAGAIN) \
            fi_cq_read(cqs[TRANSMIT], NULL, 0);  \
        MUST(posted_);                           \
    } while (0)

static inline void barrier(void) { pthread_barrier_wait(&shared->barrier); }

static inline void open_endpoint(int size) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_MSG | FI_SOURCE | FI_DIRECTED_RECV;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    MUST(fi_getinfo(FI_VERSION(1, 11), NULL, NULL, 0, hints, &info));

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
    MUST(fi_domain(fabric, info, &domain, NULL));
    MUST(fi_endpoint(domain, info, &ep, NULL));
    MUST(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    MUST(fi_ep_bind(ep, &av->fid, 0));
    for (int side = TRANSMIT; side <= RECEIVE; side++) {
        struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
        MUST(fi_cq_open(domain, &attr, &cqs[side], NULL));
        MUST(fi_ep_bind(ep, &cqs[side]->fid, side == RECEIVE ? FI_RECV : FI_TRANSMIT));
    }
    MUST(fi_enable(ep));

    MUST(fi_getname(&ep->fid, shared->names[rank], &(size_t){NAME_BYTES}));
    barrier();
    for (int peer = 0; peer < size; peer++)
        MUST(fi_av_insert(av, shared->names[peer], 1, NULL, 0, NULL));
    barrier();
}

/* Returns once in each of `size` processes. Rank n's address is n. */
static inline void start(int argc, char **argv, int size) {
    fixed = argc > 1 && strcmp(argv[1], "fixed") == 0;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ENSURE(shared != MAP_FAILED, "mmap failed");
    pthread_barrierattr_t attr;
    pthread_barrierattr_init(&attr);
    pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attr, (unsigned)size);
    for (int child = 1; child < size && rank == 0; child++) {
        pid_t pid = fork();
        ENSURE(pid >= 0, "fork failed");
        if (pid == 0) {
            rank = child;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
        }
    }
    open_endpoint(size);
}

static inline int finish(void) {
    barrier();
    for (int status; wait(&status) > 0;)
        ENSURE(status == 0, "a rank failed");
    return 0;
}

/* Waits for one entry, and returns its error or 0. */
static inline int next_entry(int side, fi_addr_t *source) {
    struct fi_cq_entry entry;
    fi_addr_t from = FI_ADDR_NOTAVAIL;
    long count;
    while ((count = fi_cq_sreadfrom(cqs[side], &entry, 1, &from, NULL, -1)) == -FI_EAGAIN) {}
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry error = {0};
        MUST(fi_cq_readerr(cqs[side], &error, 0));
        return error.err;
    }
    MUST(count);
    if (source)
        *source = from;
    return 0;
}

static inline int receive(fi_addr_t from, fi_addr_t *source) {
    int value;
    POST(fi_recv(ep, &value, sizeof value, NULL, from, NULL));
    ENSURE(next_entry(RECEIVE, source) == 0, "a receive failed");
    return value;
}

static inline void inject(int value, fi_addr_t to) { POST(fi_inject(ep, &value, sizeof value, to)); }

static inline pthread_t spawn(void *(*body)(void *), void *argument) {
    pthread_t thread;
    MUST(-pthread_create(&thread, NULL, body, argument));
    return thread;
}

/* Rank 1 returns each of so many values to rank 0. */
static inline int echo(int count) {
    while (count--)
        inject(receive(FI_ADDR_UNSPEC, NULL), 0);
    return finish();
}
