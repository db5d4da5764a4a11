/*
 * A large message meets a receive that is too short. In efa 2.6 the send never completes, and 1.17 aborts.
 *
 * The receiver is to fetch such a message with RDMA reads. efa_rdm_ope_prepare_to_post_read fails on the
 * short buffer, and nobody tells the sender. 1.17 also releases a packet twice on that path. The receive
 * should fail with FI_ETRUNC, and the send should complete. With --fixed the receive is long enough.
 *
 * FI_EFA_USE_DEVICE_RDMA=1 muslin exec --on nic:efa --seed 0 -- ./efa_short_receive
 */
#include "efa_pair.h"

#include <rdma/fi_tagged.h>

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "--fixed");
	struct side side = fork_pair();

	setvbuf(stdout, NULL, _IOLBF, 0);
	open_side(&side, efa_hints(FI_TAGGED | FI_RMA), FI_WAIT_NONE, 0);
	share_buffer(&side);
	/* The two sides agree to use the adapter's reads only after their first exchange. */
	CHECK(fi_trecv(side.ep, buffer, 8, descriptor, FI_ADDR_UNSPEC, 0, 0, NULL));
	RETRY(&side, fi_tsend(side.ep, buffer + 8, 8, descriptor, side.peer, 0, NULL));
	await_entry(side.tx_cq);
	await_entry(side.rx_cq);
	usleep(1000);
	fi_cq_read(side.rx_cq, NULL, 0);
	if (side.rank == 0) {
		CHECK(fi_trecv(side.ep, buffer, fixed ? sizeof buffer : 4096, descriptor, FI_ADDR_UNSPEC, 1, 0, NULL));
		printf("receive: %s\n", fi_strerror(await_entry(side.rx_cq)));
	} else {
		RETRY(&side, fi_tsend(side.ep, buffer, sizeof buffer, descriptor, side.peer, 1, NULL));
		printf("send: %s\n", fi_strerror(await_entry(side.tx_cq)));
	}
	return leave(&side);
}
