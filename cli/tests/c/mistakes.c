/* One process with two endpoints, and the mistake that the argument names: a call that a provider
 * refuses, a mode bit that is not honoured, or a loop that never ends. */
#include "harness.h"

#include <sys/wait.h>

/* Ends the program as many do: with no word of the call or its error. */
static void check(long rc)
{
	if (rc)
		exit(1);
}

static ssize_t write_to(uint64_t addr, uint64_t key)
{
	struct iovec iov = { A->buf, 8 };
	struct fi_rma_iov target = { addr, 8, key };
	struct fi_msg_rma msg = {
		.msg_iov = &iov, .desc = &A->desc, .iov_count = 1, .addr = addr_of(A, B),
		.rma_iov = &target, .rma_iov_count = 1, .context = CTX(1),
	};

	return RETRY(fi_writemsg(A->ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE)); /* write */
}

static void write_and_check(uint64_t addr, uint64_t key)
{
	check(write_to(addr, key));
	struct event *done = await(&A->tx, 1);

	check(!done || done->e.err);
}

static void offset_for_address(void)
{
	SETUP(.caps = FI_RMA);
	write_and_check(0, B->key);
}

static void unbound_region(void)
{
	static char memory[8];
	struct fid_mr *mr;

	SETUP(.caps = FI_RMA);
	check(fi_mr_reg(B->domain, memory, sizeof memory, FI_REMOTE_WRITE, 0, 3, 0, &mr, NULL));
	write_and_check(B->base ? (uintptr_t)memory : 0, fi_mr_key(mr));
}

static void constant_buffer(void)
{
	static const char text[] = "constant";
	struct fid_mr *mr;

	SETUP(.caps = FI_TAGGED);
	check(fi_mr_reg(A->domain, text, sizeof text, FI_SEND | FI_RECV, 0, 3, 0, &mr, NULL)); /* register */
	CLOSE(mr);
}

static void own_context(void)
{
	static struct { uint64_t fields[8]; } request = { { 11 } };

	SETUP(.caps = FI_TAGGED);
	trecv(B, 0, 8, 5, 1);
	check(RETRY(fi_tsend(A->ep, A->buf, 8, A->desc, addr_of(A, B), 5, &request)));
	check(!await_nth(&A->tx, 1) || !await(&B->rx, 1));
	if (request.fields[0] != 11) {
		fprintf(stderr, "the request now reads: %.10s\n", (char *)&request);
		exit(1);
	}
}

static void blocking_read(void)
{
	struct fi_cq_tagged_entry entry;

	SETUP(.caps = FI_TAGGED);
	check(fi_cq_sread(A->rx.cq, &entry, 1, NULL, 1) != -FI_EAGAIN); /* wait */
}

static void region_for_descriptor(void)
{
	SETUP(.caps = FI_TAGGED);
	trecv(B, 0, 1024, 5, 1);
	check(RETRY(fi_tsend(A->ep, A->buf, 1024, A->buf_mr, addr_of(A, B), 5, CTX(2)))); /* descriptor */
	check(!await(&B->rx, 1) || !await(&A->tx, 2));
}

static void zeroed_name(void)
{
	const char name[FI_NAME_MAX] = { 0 };

	SETUP(.caps = FI_TAGGED);
	int count = fi_av_insert(A->av, name, 1, NULL, 0, NULL);

	/* It tells its peer before it gives up. */
	check(RETRY(fi_tinject(A->ep, A->buf, 8, addr_of(A, B), 5)) || count != 1);
}

static void short_wait(void)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *counter;

	SETUP(.caps = FI_TAGGED);
	check(fi_cntr_open(A->domain, &attr, &counter, NULL) || fi_cntr_wait(counter, 1, 5));
}

static void late_fork(void)
{
	SETUP(.caps = FI_TAGGED);
	if (!fork()) /* fork */
		_exit(0);
	wait(NULL);
}

/* No mistake: fabtests asks again with the address and the format of its first answer. */
static void answer_as_hints(void)
{
	struct fi_info *hints = fi_allocinfo(), *again;

	SETUP(.caps = FI_TAGGED);
	*hints->domain_attr = (struct fi_domain_attr){ .mr_mode = info->domain_attr->mr_mode };
	hints->mode = info->mode;
	hints->addr_format = info->addr_format;
	hints->src_addr = info->src_addr;
	hints->src_addrlen = info->src_addrlen;
	check(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &again));
}

static void endless_poll(void)
{
	SETUP(.caps = FI_RMA);
	while (!A->buf[0]) {
		A->tx.n = 0;
		check(RETRY(fi_read(A->ep, A->buf, 8, A->desc, addr_of(A, B), B->base, B->key, CTX(1)))); /* poll */
		while (!A->tx.n) {
			poll_queue(&A->tx);
			poll_queue(&B->rx);
		}
	}
}

static void endless_resend(void)
{
	SETUP(.caps = FI_TAGGED);
	trecv(B, 0, 8, 5, 1);
	while (!B->rx.n) {
		check(RETRY(fi_tinject(A->ep, A->buf, 8, addr_of(A, B), 6)));
		usleep(200000); /* resend */
		poll_queue(&B->rx);
	}
}

int main(int argc, char **argv)
{
#define LAPSE(name) { #name, name }
	static const struct probe_case mistakes[] = {
		LAPSE(offset_for_address), LAPSE(unbound_region), LAPSE(constant_buffer), LAPSE(own_context),
		LAPSE(blocking_read), LAPSE(late_fork), LAPSE(endless_poll), LAPSE(endless_resend),
		LAPSE(answer_as_hints), LAPSE(region_for_descriptor), LAPSE(zeroed_name), LAPSE(short_wait),
	};

	return harness_main(argc, argv, mistakes, COUNT_OF(mistakes));
}
