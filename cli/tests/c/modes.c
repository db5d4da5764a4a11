/* Rank 0 writes to rank 1 under FI_ASYNC_IOV, FI_MR_ALLOCATED and FI_MR_ENDPOINT, with the mistake
 * that the argument names. */
#include "pair.h"

#include <sys/mman.h>

#include <rdma/fi_rma.h>

enum { KEY = 1 };

static const char *mistake;
static struct side side;
static struct fid_mr *region;

static bool makes(const char *name)
{
	return strcmp(mistake, name) == 0;
}

static void expose(void)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *window = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct fid_ep *ep = side.ep;

	if (makes("unallocated"))
		munmap(window + page, page);
	if (makes("other-endpoint"))
		CHECK(fi_endpoint(side.domain, side.info, &ep, NULL));
	CHECK(fi_mr_reg(side.domain, window, 2 * page, FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	if (!makes("unbound"))
		CHECK(fi_mr_bind(region, &ep->fid, 0));
	if (!makes("disabled"))
		CHECK(fi_mr_enable(region));
}

static void write_twice(void)
{
	static char bytes[16];
	struct fi_cq_data_entry entry;

	/* The vector is the program's again after each completion. */
	for (size_t len = 4; len <= 8; len += 4) {
		struct iovec vector[] = { { bytes, len }, { bytes + 8, len } };
		long result;

		while ((result = fi_writev(side.ep, vector, NULL, 2, side.peer, 0, KEY, bytes)) == -FI_EAGAIN) /* write */
			fi_cq_read(side.tx_cq, NULL, 0);
		CHECK(result);
		if (makes("changed-vector"))
			vector[1].iov_len = 1;
		while (fi_cq_read(side.tx_cq, &entry, 1) == -FI_EAGAIN)
			;
	}
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo();
	char token = 0;

	mistake = argc > 1 ? argv[1] : "none";
	side = fork_pair();
	hints->caps = FI_RMA;
	hints->mode = FI_ASYNC_IOV;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_ENDPOINT;
	open_side(&side, hints, FI_WAIT_NONE, 0);
	if (side.rank == 1)
		expose();
	swap(&side, &token, &token, 1);
	if (side.rank == 0)
		write_twice();
	/* Rank 1 serves the writes until rank 0 is done, and then closes the region before its endpoint. */
	if (side.rank == 0)
		CHECK(write(side.socket, &token, 1));
	while (side.rank == 1 && recv(side.socket, &token, 1, MSG_DONTWAIT) < 0)
		fi_cq_read(side.rx_cq, NULL, 0);
	if (region && !makes("endpoint-first"))
		CHECK(fi_close(&region->fid));
	return leave(&side);
}
