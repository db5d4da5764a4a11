/* Makes every form of call between two processes, and checks what each one did. */
#include "pair.h"

#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <time.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static struct side s;
static char text[] = "abcdefgh", inbox[16];
static struct iovec halves[] = { { text, 3 }, { text + 3, 5 } }, parts[] = { { inbox, 5 }, { inbox + 5, 3 } };
static uint64_t window[4];
static int context;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void barrier(void)
{
	char token = 0;

	swap(&s, &token, &token, 1);
}

static struct fi_cq_data_entry next(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;

	assert(fi_cq_sread(cq, &entry, 1, NULL, -1) == 1);
	return entry;
}

static void done(ssize_t result)
{
	assert(result == 0 && next(s.tx_cq).op_context == &context);
}

static void send_in_every_form(void)
{
	struct fi_msg msg = { halves, NULL, 2, s.peer, &context, 9 };
	struct fi_msg_tagged tagged = { halves, NULL, 2, s.peer, 5, 0, &context, 9 };

	done(fi_send(s.ep, text, 8, NULL, s.peer, &context));
	done(fi_sendv(s.ep, halves, NULL, 2, s.peer, &context));
	CHECK(fi_inject(s.ep, text, 8, s.peer));
	done(fi_sendmsg(s.ep, &msg, FI_REMOTE_CQ_DATA));
	done(fi_senddata(s.ep, text, 8, NULL, 9, s.peer, &context));
	CHECK(fi_injectdata(s.ep, text, 8, 9, s.peer));
	done(fi_tsend(s.ep, text, 8, NULL, s.peer, 5, &context));
	done(fi_tsendv(s.ep, halves, NULL, 2, s.peer, 5, &context));
	CHECK(fi_tinject(s.ep, text, 8, s.peer, 5));
	done(fi_tsendmsg(s.ep, &tagged, FI_REMOTE_CQ_DATA));
	done(fi_tsenddata(s.ep, text, 8, NULL, 9, s.peer, 5, &context));
	CHECK(fi_tinjectdata(s.ep, text, 8, 9, s.peer, 5));
}

static ssize_t post_receive(int form)
{
	struct fi_msg msg = { parts, NULL, 2, FI_ADDR_UNSPEC, &context, 0 };
	struct fi_msg_tagged tagged = { parts, NULL, 2, FI_ADDR_UNSPEC, 4, 1, &context, 0 };

	switch (form / 6 * 3 + form % 3) {
	case 0: return fi_recv(s.ep, inbox, 8, NULL, FI_ADDR_UNSPEC, &context);
	case 1: return fi_recvv(s.ep, parts, NULL, 2, FI_ADDR_UNSPEC, &context);
	case 2: return fi_recvmsg(s.ep, &msg, 0);
	case 3: return fi_trecv(s.ep, inbox, 8, NULL, FI_ADDR_UNSPEC, 4, 1, &context);
	case 4: return fi_trecvv(s.ep, parts, NULL, 2, FI_ADDR_UNSPEC, 4, 1, &context);
	default: return fi_trecvmsg(s.ep, &tagged, 0);
	}
}

static void receive_in_every_form(void)
{
	for (int form = 0; form < 12; form++) {
		struct fi_cq_data_entry entry;
		fi_addr_t source = 77;

		memset(inbox, 0, sizeof inbox);
		CHECK(post_receive(form));
		assert(fi_cq_sreadfrom(s.rx_cq, &entry, 1, &source, NULL, 1000) == 1);
		assert(entry.op_context == &context && entry.len == 8 && source == s.peer && !strcmp(inbox, text));
		assert(!!(entry.flags & FI_TAGGED) == (form >= 6));
		assert(form % 6 < 3 ? !(entry.flags & FI_REMOTE_CQ_DATA) : entry.data == 9);
	}
}

static void rma_in_every_form(uint64_t key)
{
	struct fi_rma_iov spans[] = { { 0, 2, key }, { 2, 6, key } };
	struct fi_msg_rma out = { halves, NULL, 2, s.peer, spans, 2, &context, 0 };
	struct fi_msg_rma in = { parts, NULL, 2, s.peer, spans, 2, &context, 0 };

	for (int form = 0; form < 6; form++) {
		text[7] = '0' + form;
		switch (form) {
		case 0: done(fi_write(s.ep, text, 8, NULL, s.peer, 0, key, &context)); break;
		case 1: done(fi_writev(s.ep, halves, NULL, 2, s.peer, 0, key, &context)); break;
		case 2: done(fi_writemsg(s.ep, &out, 0)); break;
		case 3: CHECK(fi_inject_write(s.ep, text, 8, s.peer, 0, key)); break;
		case 4: done(fi_writedata(s.ep, text, 8, NULL, 11, s.peer, 0, key, &context)); break;
		default: CHECK(fi_inject_writedata(s.ep, text, 8, 12, s.peer, 0, key));
		}
		done(form % 3 == 0 ? fi_read(s.ep, inbox, 8, NULL, s.peer, 0, key, &context) :
		     form % 3 == 1 ? fi_readv(s.ep, parts, NULL, 2, s.peer, 0, key, &context) :
				     fi_readmsg(s.ep, &in, 0));
		assert(!memcmp(inbox, text, 8));
	}
}

static void atomics_in_every_form(uint64_t key)
{
	uint64_t one = 1, expected, old;
	struct fi_ioc operand = { &one, 1 }, compare = { &expected, 1 }, result = { &old, 1 };
	struct fi_rma_ioc target = { 8, 1, key };
	struct fi_msg_atomic msg = { &operand, NULL, 1, s.peer, &target, 1, FI_UINT64, FI_SUM, &context, 0 };
	struct fi_atomic_attr attr;
	size_t count;

	assert(!fi_atomicvalid(s.ep, FI_UINT64, FI_SUM, &count) && count > 0);
	assert(fi_compare_atomicvalid(s.ep, FI_UINT64, FI_SUM, &count) == -FI_EOPNOTSUPP);
	assert(!fi_query_atomic(s.domain, FI_UINT32, FI_SUM, &attr, FI_FETCH_ATOMIC) && attr.size == 4);
	done(fi_atomic(s.ep, &one, 1, NULL, s.peer, 8, key, FI_UINT64, FI_SUM, &context));
	done(fi_atomicv(s.ep, &operand, NULL, 1, s.peer, 8, key, FI_UINT64, FI_SUM, &context));
	done(fi_atomicmsg(s.ep, &msg, 0));
	CHECK(fi_inject_atomic(s.ep, &one, 1, s.peer, 8, key, FI_UINT64, FI_SUM));
	done(fi_fetch_atomic(s.ep, &one, 1, NULL, &old, NULL, s.peer, 8, key, FI_UINT64, FI_SUM, &context));
	assert(old == 4);
	done(fi_fetch_atomicv(s.ep, &operand, NULL, 1, &result, NULL, 1, s.peer, 8, key, FI_UINT64, FI_SUM, &context));
	assert(old == 5);
	done(fi_fetch_atomicmsg(s.ep, &msg, &result, NULL, 1, 0));
	assert(old == 6);
	expected = 7, one = 20, msg.op = FI_CSWAP;
	done(fi_compare_atomic(s.ep, &one, 1, NULL, &expected, NULL, &old, NULL, s.peer, 8, key, FI_UINT64, FI_CSWAP, &context));
	expected = 20, one = 30;
	done(fi_compare_atomicv(s.ep, &operand, NULL, 1, &compare, NULL, 1, &result, NULL, 1, s.peer, 8, key, FI_UINT64, FI_CSWAP, &context));
	expected = 30, one = 40;
	done(fi_compare_atomicmsg(s.ep, &msg, &compare, NULL, 1, &result, NULL, 1, 0));
	assert(old == 30);
}

/* A second endpoint sends to itself, through a map, a counter and a CQ of this format. */
static void loop_back(enum fi_cq_format format, size_t entry_size)
{
	struct fi_cq_attr cq_attr = { .format = format, .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av_attr = { .type = FI_AV_MAP };
	struct fi_cntr_attr counter_attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct pollfd ready = { .events = POLLIN };
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_ep *ep;
	struct fid_cntr *counter;
	char name[64], found[64], entries[256];
	size_t len = 0;
	fi_addr_t self;

	CHECK(fi_cq_open(s.domain, &cq_attr, &cq, NULL));
	CHECK(fi_av_open(s.domain, &av_attr, &av, NULL));
	CHECK(fi_cntr_open(s.domain, &counter_attr, &counter, NULL));
	CHECK(fi_endpoint(s.domain, s.info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &counter->fid, FI_SEND | FI_RECV));
	CHECK(fi_enable(ep));
	assert(fi_getname(&ep->fid, NULL, &len) == -FI_ETOOSMALL && !fi_getname(&ep->fid, name, &len));
	assert(fi_av_insert(av, name, 1, &self, 0, NULL) == 1);
	assert(!fi_av_lookup(av, self, found, &len) && !memcmp(name, found, len));
	CHECK(fi_control(&cq->fid, FI_GETWAIT, &ready.fd));
	assert(poll(&ready, 1, 0) == 0 && fi_trywait(s.fabric, (struct fid *[]){ &cq->fid }, 1) == 0);

	CHECK(fi_recv(ep, inbox, 8, NULL, FI_ADDR_UNSPEC, &context));
	CHECK(fi_send(ep, text, 8, NULL, self, &context));
	assert(poll(&ready, 1, -1) == 1 && fi_cntr_wait(counter, 2, -1) == 0);
	assert(fi_trywait(s.fabric, (struct fid *[]){ &cq->fid }, 1) == -FI_EAGAIN);
	memset(entries, 0x55, sizeof entries);
	assert(fi_cq_read(cq, entries, 3) == 2 && poll(&ready, 1, 0) == 0);
	assert(!memcmp(entries + entry_size, &(void *){ &context }, 8) && entries[2 * entry_size] == 0x55);
	assert(!fi_cntr_add(counter, 5) && fi_cntr_read(counter) == 7);
	assert(fi_cntr_wait(counter, 8, 10) == -FI_ETIMEDOUT);

	assert(fi_close(&cq->fid) == -FI_EBUSY);
	CHECK(fi_close(&ep->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&counter->fid));
	CHECK(fi_close(&av->fid));
}

static void *signal_queue(void *cq)
{
	CHECK(fi_cq_signal(cq));
	return NULL;
}

static void blocking_reads_end(bool with_thread)
{
	struct fi_cq_data_entry entry;
	double start = now();
	pthread_t thread;

	assert(fi_cq_sread(s.rx_cq, &entry, 1, NULL, 60000) == -FI_EAGAIN);
	assert(now() - start > 59.999 && now() - start < 60.001);
	if (with_thread) {
		pthread_create(&thread, NULL, signal_queue, s.rx_cq);
		assert(fi_cq_sread(s.rx_cq, &entry, 1, NULL, -1) == -FI_EAGAIN);
		pthread_join(thread, NULL);
	}
}

static struct fid_ep *connected_endpoint(struct fi_info *info, struct fid_eq *eq)
{
	struct fid_ep *ep;

	CHECK(fi_endpoint(s.domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &eq->fid, 0));
	CHECK(fi_ep_bind(ep, &s.tx_cq->fid, FI_TRANSMIT | FI_RECV));
	return ep;
}

/* The parent rejects one request and accepts the next. */
static void connections(void)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_eq_cm_entry *event = calloc(1, 64);
	struct fi_eq_err_entry error = { 0 };
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct fid_ep *ep;
	uint32_t kind;

	hints->ep_attr->type = FI_EP_MSG;
	CHECK(fi_getinfo(FI_VERSION(1, 11), "node07", "7471", s.rank ? 0 : FI_SOURCE, hints, &info));
	CHECK(fi_eq_open(s.fabric, &attr, &eq, NULL));
	if (s.rank == 0) {
		CHECK(fi_passive_ep(s.fabric, info, &pep, NULL));
		CHECK(fi_pep_bind(pep, &eq->fid, 0));
		CHECK(fi_listen(pep));
		barrier();
		assert(fi_eq_sread(eq, &kind, event, 64, -1, 0) == sizeof *event + 3 && kind == FI_CONNREQ);
		assert(event->fid == &pep->fid && !strcmp((char *)event->data, "hi"));
		CHECK(fi_reject(pep, event->info->handle, "no", 3));
		CHECK(fi_eq_sread(eq, &kind, event, 64, -1, 0));
		CHECK(fi_accept(ep = connected_endpoint(event->info, eq), NULL, 0));
	} else {
		barrier();
		CHECK(fi_connect(ep = connected_endpoint(info, eq), info->dest_addr, "hi", 3));
		assert(fi_eq_sread(eq, &kind, event, 64, -1, 0) == -FI_EAVAIL && fi_eq_readerr(eq, &error, 0) > 0);
		assert(error.fid == &ep->fid && error.err == FI_ECONNREFUSED && !strcmp(error.err_data, "no"));
		CHECK(fi_connect(ep = connected_endpoint(info, eq), info->dest_addr, NULL, 0));
	}
	assert(fi_eq_sread(eq, &kind, event, 64, -1, 0) > 0 && kind == FI_CONNECTED && event->fid == &ep->fid);
	barrier();
	if (s.rank == 0)
		CHECK(fi_shutdown(ep, 0));
	else
		assert(fi_eq_sread(eq, &kind, event, 64, -1, 0) > 0 && kind == FI_SHUTDOWN);
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_mr *region;
	struct fid_ep *scalable;

	s = fork_pair();
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SOURCE;
	open_side(&s, hints, FI_WAIT_UNSPEC, 0);
	CHECK(fi_mr_reg(s.domain, window, sizeof window, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 3, 0, &region, NULL));
	barrier();
	if (s.rank == 1) {
		send_in_every_form();
		rma_in_every_form(fi_mr_key(region));
		atomics_in_every_form(fi_mr_key(region));
		barrier();
	} else {
		receive_in_every_form();
		assert(next(s.rx_cq).data == 11 && next(s.rx_cq).data == 12);
		barrier();
		assert(window[1] == 40);
		loop_back(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
		loop_back(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
		loop_back(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
		loop_back(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
		blocking_reads_end(argc > 1 && !strcmp(argv[1], "thread"));
		assert(fi_scalable_ep(s.domain, s.info, &scalable, NULL) == -FI_ENOSYS);
	}
	connections();
	return leave(&s);
}
