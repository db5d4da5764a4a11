/*
 * efa 2.6 never counts an fi_inject_write that the adapter carries out, so MPICH hangs in MPI_Win_fence.
 *
 * An inject has no completion entry, but it does count, says fi_cntr(3). efa_rdm_pke_handle_rma_completion
 * skips both. libfabric fixed that in commit b1ecc7853. With --fixed the program uses fi_write.
 *
 * FI_EFA_USE_DEVICE_RDMA=1 muslin exec --on nic:efa --seed 0 -- ./efa_uncounted_inject
 */
#include "efa_pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "--fixed");
	struct side side = fork_pair();

	side.counts = FI_WRITE;
	open_side(&side, efa_hints(FI_TAGGED | FI_RMA), FI_WAIT_NONE, 0);
	share_buffer(&side);
	if (side.rank == 1) {
		uint64_t address = peer_buffer.addr, key = peer_buffer.key;

		/* The two sides agree to use the adapter's writes only after their first exchange. */
		RETRY(&side, fi_write(side.ep, buffer, 8, descriptor, side.peer, address, key, NULL));
		await_entry(side.tx_cq);
		if (fixed)
			RETRY(&side, fi_write(side.ep, buffer, 8, descriptor, side.peer, address, key, NULL));
		else
			RETRY(&side, fi_inject_write(side.ep, buffer, 8, side.peer, address, key));
		while (fi_cntr_read(side.counter) < 2)
			;
	}
	return leave(&side);
}
