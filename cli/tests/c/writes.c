/* Writes that a provider holds back, or does not count. */
#include "harness.h"

static void injected_write(void)
{
	SETUP(.caps = FI_TAGGED | FI_RMA, .counters = true, .also_counted = FI_WRITE);
	fill(A->buf, 64, 1);
	must(RETRY(fi_inject_write(A->ep, A->buf, 64, addr_of(A, B), B->base, B->key)), "inject");
	settle(ON_ALL);
	say("landed=%zu", filled(B->window, 64, 1));
	say("after_inject=%" PRIu64, fi_cntr_read(A->tx_cntr));
	must(write_flags(64, B->key, 1, 0), "write");
	settle(ON_ALL);
	say("after_write=%" PRIu64, fi_cntr_read(A->tx_cntr));
}

static void write_more(void)
{
	SETUP(.caps = FI_TAGGED | FI_RMA);
	warm_up(A, B);
	settle(ON_ALL);
	must(write_flags(0, B->key, 1, FI_MORE), "write");
	say("alone=%s", outcome(await(&A->tx, 1)));
	say("landed=%zu", filled(B->window, 64, 1));
	must(write_flags(64, B->key, 2, 0), "write");
	say("followed=%s", outcome(await(&A->tx, 1)));
	say("landed=%zu", filled(B->window, 64, 1));
}

/* B has polled before, and does not while A first reaches it. */
static void first_contact(void)
{
	SETUP(.caps = FI_TAGGED | FI_RMA);
	settle(ON_ALL);
	tsend(A, B, 0, 8, 5, 1);
	say("send=%s", outcome(await_on(ON_A, &A->tx, 1)));
	must(write_flags(0, B->key, 2, 0), "write");
	say("write=%s", outcome(await_on(ON_A, &A->tx, 2)));
	say("later=%s", outcome(await(&A->tx, 2)));
}

#define CASE(f) { #f, f }
static const struct probe_case cases[] = {
	CASE(injected_write), CASE(write_more), CASE(first_contact),
};

int main(int argc, char **argv)
{
	return harness_main(argc, argv, cases, COUNT_OF(cases));
}
