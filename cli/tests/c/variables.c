/* What a provider's environment variables change, and what it says of an error. Each case prints one line. */
#include "harness.h"

enum { MANY = 5000 };

/* The largest send that completes while its receiver only reads its CQs. */
static void eager_limit(void)
{
	static const size_t sizes[] = { 512, 1024, 4096, 8192, 16384, 32768, 65536, 131072, 262144, 524288, 1048576 };
	size_t limit = 0;

	SETUP(.caps = FI_TAGGED);
	warm_up(A, B);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		tsend(A, B, 0, sizes[i], 7, 10 + i);
		bool is_early = await(&A->tx, 10 + i);
		trecv(B, 0, sizes[i], 7, 30 + i);
		await(&B->rx, 30 + i);
		await(&A->tx, 10 + i);
		if (!is_early)
			break;
		limit = sizes[i];
	}
	say("limit=%zu", limit);
}

static void sizes(void)
{
	size_t minimum = 0, len = sizeof minimum;

	SETUP(.caps = FI_TAGGED | FI_MSG | FI_MULTI_RECV);
	fi_getopt(&A->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &len);
	say("tx=%zu rx=%zu inject=%zu min_multi_recv=%zu", info->tx_attr->size, info->rx_attr->size,
	    info->tx_attr->inject_size, minimum);
}

/* How many of a node's sends complete, one at a time, while B reads no CQ. */
static int send_until_stuck(struct node *n, int set)
{
	int count = 0;

	for (; count < MANY; count++) {
		n->tx.n = 0;
		if (RETRY_ON(set, try_tsend(n, B, 0, 512, 7, 1)) || !await_on(set, &n->tx, 1) || n->tx.log[0].e.err)
			break;
	}
	return count;
}

/* The count is rounded, since a provider's own messages take a few of the buffers. */
static void idle_receiver(void)
{
	SETUP(.caps = FI_TAGGED);
	warm_up(A, B);
	settle(ON_ALL);
	say("completed=%d", (send_until_stuck(A, ON_A) + 4) / 8 * 8);
}

/* Whether B gets a fresh message after two peers have filled its buffers. */
static void crowded_receiver(void)
{
	SETUP(.caps = FI_TAGGED, .nodes = 3);
	warm_up(A, B);
	warm_up(C, B);
	settle(ON_ALL);
	send_until_stuck(A, ON_A);
	send_until_stuck(C, ON_C);
	trecv(B, 0, 8, 9, 2);
	struct event *got = RETRY(try_tsend(C, B, 0, 8, 9, 3)) ? NULL : await(&B->rx, 2);
	say("recovered=%s", got && !got->e.err ? "yes" : "no");
}

/* Whether a write completes while its target reads no CQ. */
static void idle_target(void)
{
	SETUP(.caps = FI_TAGGED | FI_RMA);
	warm_up(A, B);
	must(write_flags(0, B->key, 1, FI_DELIVERY_COMPLETE), "writemsg");
	await(&A->tx, 1);
	must(write_flags(0, B->key, 2, FI_DELIVERY_COMPLETE), "writemsg");
	say("write=%s", outcome(await_on(ON_A, &A->tx, 2)));
	await(&A->tx, 2);
}

/* What the provider says of a write past the end of a region. */
static void bad_address(void)
{
	SETUP(.caps = FI_TAGGED | FI_RMA);
	must(write_flags(2 * WINDOW_SIZE, B->key, 1, FI_DELIVERY_COMPLETE), "writemsg");
	struct event *got = await(&A->tx, 1);
	must(got ? 0 : -FI_ETIMEDOUT, "write");
	say("err=%s prov_errno=%d text=%s", err_name(got->e.err), got->e.prov_errno,
	    fi_cq_strerror(A->tx.cq, got->e.prov_errno, NULL, NULL, 0));
}

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct probe_case cases[] = {
		CASE(eager_limit), CASE(sizes), CASE(idle_receiver), CASE(crowded_receiver),
		CASE(idle_target), CASE(bad_address),
	};

	return harness_main(argc, argv, cases, COUNT_OF(cases));
}
