/* What a provider's environment variables change. Each case prints one line. */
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

/* How many sends complete, one at a time, while their receiver reads no CQ. */
static void idle_receiver(void)
{
	int count = 0;

	SETUP(.caps = FI_TAGGED);
	warm_up(A, B);
	settle(ON_ALL);
	for (; count < MANY; count++) {
		A->tx.n = 0;
		if (RETRY_ON(ON_A, try_tsend(A, B, 0, 512, 7, 1)) || !await_on(ON_A, &A->tx, 1))
			break;
	}
	say("completed=%d", count);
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

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct probe_case cases[] = {
		CASE(eager_limit), CASE(sizes), CASE(idle_receiver), CASE(idle_target),
	};

	return harness_main(argc, argv, cases, COUNT_OF(cases));
}
