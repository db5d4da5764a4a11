/* What the efa examples share: two processes on the real efa provider, each with a registered buffer. */
#include "pair.h"

#include <rdma/fi_rma.h>

/* Repeats a call for as long as it answers FI_EAGAIN, and drives progress meanwhile. */
#define RETRY(side, call)                                         \
	do {                                                      \
		long result;                                      \
		while ((result = (call)) == -FI_EAGAIN)           \
			fi_cq_read((side)->rx_cq, NULL, 0);       \
		check(result, #call);                             \
	} while (0)

static char buffer[4 << 20];
static void *descriptor;
static struct fi_rma_iov peer_buffer;

static inline struct fi_info *efa_hints(uint64_t caps)
{
	/* The two processes share a host, where efa would go round the adapter. */
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
	struct fi_info *hints = fi_allocinfo();

	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("efa");
	return hints;
}

/* Registers `buffer`, and learns how to reach the other process's. */
static inline void share_buffer(struct side *side)
{
	uint64_t rights = FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE;
	struct fid_mr *region;

	CHECK(fi_mr_reg(side->domain, buffer, sizeof buffer, rights, 0, 0, 0, &region, NULL));
	descriptor = fi_mr_desc(region);
	struct fi_rma_iov own = { (uintptr_t)buffer, sizeof buffer, fi_mr_key(region) };

	swap(side, &own, &peer_buffer, sizeof own);
}

/* Waits for one entry, and returns its error or 0. */
static inline int await_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result;

	while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		;
	if (result == -FI_EAVAIL)
		CHECK(fi_cq_readerr(cq, &entry, 0));
	return entry.err;
}
