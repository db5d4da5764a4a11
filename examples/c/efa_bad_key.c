/*
 * A write with a wrong key crashes its target, in efa 1.17 and 2.6.
 *
 * Unless the adapter's own RDMA writes are in use, the target's provider carries a write out. There
 * efa_rdm_rma_verified_copy_iov uses the key's region before it checks that the lookup found one. A
 * target that survives that aborts, unless it has an event queue. The writer should get an error, and
 * the target should never notice. With --fixed the key is right.
 *
 * FI_EFA_USE_DEVICE_RDMA=0 muslin exec --on nic:efa --seed 0 -- ./efa_bad_key
 */
#include "efa_pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "--fixed");
	struct side side = fork_pair();
	struct fi_info *hints = efa_hints(FI_TAGGED | FI_RMA);

	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	open_side(&side, hints, FI_WAIT_NONE, 0);
	share_buffer(&side);
	if (side.rank == 1) {
		uint64_t key = peer_buffer.key + !fixed;

		RETRY(&side, fi_write(side.ep, buffer, 8, descriptor, side.peer, peer_buffer.addr, key, NULL));
		printf("write: %s\n", fi_strerror(await_entry(side.tx_cq)));
	}
	return leave(&side);
}
