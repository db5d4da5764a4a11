/* What the examples share: two processes, each with one RDM endpoint that knows the other. */
#ifndef PAIR_H
#define PAIR_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

/* Ends the program if a call returns a negative code. */
#define CHECK(call) check((call), #call)

static inline long check(long result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
	return result;
}

struct side {
	int rank;		/* 0 in the parent, 1 in the child */
	int socket;		/* to the other process */
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *tx_cq, *rx_cq;
	struct fid_ep *ep;
	uint64_t counts;	/* what `counter` is to count, if there is to be one */
	struct fid_cntr *counter;
	fi_addr_t peer;
};

static inline struct side fork_pair(void)
{
	int sockets[2];

	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	int rank = CHECK(fork()) == 0;

	close(sockets[!rank]);
	return (struct side){ .rank = rank, .socket = sockets[rank] };
}

/* Sends `mine` to the other process, and receives its value into `theirs`. */
static inline void swap(const struct side *side, const void *mine, void *theirs, size_t len)
{
	if (write(side->socket, mine, len) != (ssize_t)len ||
	    read(side->socket, theirs, len) != (ssize_t)len)
		exit(1);
}

/* Opens the endpoint, and frees `hints`. `tx_flags` are extra flags for binding the transmit CQ. */
static inline void open_side(struct side *side, struct fi_info *hints, enum fi_wait_obj wait,
			     uint64_t tx_flags)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_DATA, .wait_obj = wait };
	char name[FI_NAME_MAX] = { 0 }, peer_name[FI_NAME_MAX];
	size_t name_len = sizeof name;

	hints->ep_attr->type = FI_EP_RDM;
	/* Loopback keeps an IP provider off the network. efa has no IP addresses. */
	const char *provider = hints->fabric_attr->prov_name;
	const char *node = provider && !strcmp(provider, "efa") ? NULL : "127.0.0.1";

	CHECK(fi_getinfo(FI_VERSION(1, 11), node, NULL, node ? FI_SOURCE : 0, hints, &side->info));
	fi_freeinfo(hints);
	CHECK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	CHECK(fi_domain(side->fabric, side->info, &side->domain, NULL));
	CHECK(fi_av_open(side->domain, &av_attr, &side->av, NULL));
	CHECK(fi_cq_open(side->domain, &cq_attr, &side->tx_cq, NULL));
	CHECK(fi_cq_open(side->domain, &cq_attr, &side->rx_cq, NULL));
	CHECK(fi_endpoint(side->domain, side->info, &side->ep, NULL));
	CHECK(fi_ep_bind(side->ep, &side->av->fid, 0));
	CHECK(fi_ep_bind(side->ep, &side->tx_cq->fid, FI_TRANSMIT | tx_flags));
	CHECK(fi_ep_bind(side->ep, &side->rx_cq->fid, FI_RECV));
	if (side->counts) {
		CHECK(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 }, &side->counter, NULL));
		CHECK(fi_ep_bind(side->ep, &side->counter->fid, side->counts));
	}
	CHECK(fi_enable(side->ep));
	CHECK(fi_getname(&side->ep->fid, name, &name_len));
	swap(side, name, peer_name, sizeof name);
	CHECK(fi_av_insert(side->av, peer_name, 1, &side->peer, 0, NULL) - 1);
}

/* Drives progress until the other process is done too. Returns the exit status. */
static inline int leave(struct side *side)
{
	char token = 0;
	int status = 0;

	CHECK(write(side->socket, &token, 1));
	while (recv(side->socket, &token, 1, MSG_DONTWAIT) < 0)
		fi_cq_read(side->rx_cq, NULL, 0);
	CHECK(fi_close(&side->ep->fid));
	if (side->rank == 0)
		wait(&status);
	return status != 0;
}

#endif
