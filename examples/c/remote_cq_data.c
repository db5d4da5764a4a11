/*
 * "gni provider and FI_REMOTE_CQ_DATA" (libfabric-users, September 2020), as a plain C program.
 *
 * The child writes into the parent's memory, and each write announces itself with CQ data. The
 * hints name FI_REMOTE_WRITE and not FI_WRITE. Software providers forgive that, and gni does not.
 *
 * usage: remote_cq_data PROVIDER [--fixed]
 */
#include "pair.h"

#include <rdma/fi_rma.h>

enum { WRITES = 600 };

static uint64_t inbox[WRITES];
static struct fi_rma_iov peer_inbox;

static void write_slot(struct side *side, uint64_t slot)
{
	uint64_t value = 1000 + slot;
	struct iovec from = { &value, sizeof value };
	struct fi_rma_iov to = { peer_inbox.addr + slot * sizeof value, sizeof value, peer_inbox.key };
	struct fi_msg_rma msg = {
		.msg_iov = &from, .iov_count = 1, .addr = side->peer,
		.rma_iov = &to, .rma_iov_count = 1, .data = slot,
	};
	ssize_t result;

	while ((result = fi_writemsg(side->ep, &msg, FI_INJECT | FI_REMOTE_CQ_DATA)) == -FI_EAGAIN)
		fi_cq_read(side->rx_cq, NULL, 0);
	CHECK(result);
}

static void await_write(struct side *side)
{
	struct fi_cq_data_entry entry;
	ssize_t result;

	while ((result = fi_cq_read(side->rx_cq, &entry, 1)) == -FI_EAGAIN)
		;
	CHECK(result);
	if (entry.data >= WRITES || inbox[entry.data] != 1000 + entry.data) {
		fprintf(stderr, "a write announced itself and has not landed\n");
		exit(1);
	}
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		fprintf(stderr, "usage: %s PROVIDER [--fixed]\n", argv[0]);
		return 2;
	}
	bool fixed = argc > 2 && !strcmp(argv[2], "--fixed");
	struct side side = fork_pair();
	struct fi_info *hints = fi_allocinfo();
	struct fid_mr *region;

	hints->fabric_attr->prov_name = strdup(argv[1]);
	hints->caps = FI_RMA | FI_REMOTE_WRITE | FI_RMA_EVENT | (fixed ? FI_WRITE : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->domain_attr->mr_mode = FI_MR_BASIC;
	/* The program asks for no completions, so it never reads the transmit CQ. */
	open_side(&side, hints, FI_WAIT_NONE, FI_SELECTIVE_COMPLETION);
	CHECK(fi_mr_reg(side.domain, inbox, sizeof inbox, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
	struct fi_rma_iov own_inbox = { (uintptr_t)inbox, sizeof inbox, fi_mr_key(region) };

	swap(&side, &own_inbox, &peer_inbox, sizeof own_inbox);
	if (side.rank == 1) {
		for (int slot = 0; slot < WRITES; slot++)
			write_slot(&side, slot);
		await_write(&side);
	} else {
		for (int count = 0; count < WRITES; count++)
			await_write(&side);
		printf("%d writes arrived\n", WRITES);
		/* Tell the child that all its writes arrived. */
		write_slot(&side, 0);
	}
	return leave(&side);
}
