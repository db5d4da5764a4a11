/*
 * Records what a provider accepts when objects are opened, changed and closed. Like probe.c, it
 * observes and does not judge: cases/recordings/c-objects holds what it printed on real providers.
 */
#include "harness.h"

#include <netinet/in.h>

static void open_first(uint64_t caps)
{
	get_info((struct config){ .caps = caps });
	open_node(A, 0);
	stage = "run";
}

static int try_register(size_t len, uint64_t access, uint64_t key, struct fid_mr **mr)
{
	*mr = NULL;
	return fi_mr_reg(A->domain, A->buf, len, access, 0, key, 0, mr, NULL);
}

static void say_shared_key(const char *name, uint64_t first_access, uint64_t second_access)
{
	struct fid_mr *first, *second;

	must(try_register(64, first_access, 9, &first), "mr_reg");
	say("%s=%s", name, rc_name(try_register(64, second_access, 9, &second)));
	CLOSE(second);
	CLOSE(first);
}

static void shared_keys(void)
{
	open_first(FI_MSG | FI_RMA);
	say_shared_key("recv_recv", FI_RECV, FI_RECV);
	say_shared_key("send_send", FI_SEND, FI_SEND);
	say_shared_key("recv_remote", FI_RECV, FI_REMOTE_READ);
	say_shared_key("send_remote", FI_SEND, FI_REMOTE_READ);
	say_shared_key("remote_recv", FI_REMOTE_WRITE, FI_RECV);
	say_shared_key("remote_send", FI_REMOTE_WRITE, FI_SEND);
	say_shared_key("remote_remote", FI_REMOTE_WRITE, FI_REMOTE_READ);
}

static void say_region(const char *name, size_t len, uint64_t access, uint64_t key)
{
	struct fid_mr *mr;
	int rc = try_register(len, access, key, &mr);

	say("%s=%s", name, rc ? rc_name(rc) : fi_mr_key(mr) == key ? "ok" :
			   fi_mr_key(mr) == FI_KEY_NOTAVAIL ? "no_key" : "other_key");
	CLOSE(mr);
}

static void odd_regions(void)
{
	open_first(FI_MSG | FI_RMA);
	say_region("empty", 0, FI_REMOTE_READ, 1);
	say_region("wide_key", 64, FI_REMOTE_READ, 1ULL << 40);
	say_region("key_0", 64, FI_REMOTE_READ, 0);
}

static void av_sizes(void)
{
	static const size_t counts[] = { 0, 256, 257, 100000 };

	open_first(FI_MSG);
	for (size_t i = 0; i < COUNT_OF(counts); i++) {
		struct fi_av_attr attr = { .type = FI_AV_TABLE, .count = counts[i] };
		struct fid_av *av = NULL;

		say("count_%zu=%s", counts[i], rc_name(fi_av_open(A->domain, &attr, &av, NULL)));
		CLOSE(av);
	}
}

static void av_changes(void)
{
	fi_addr_t again = FI_ADDR_NOTAVAIL, reused = FI_ADDR_NOTAVAIL;

	SETUP(.caps = FI_MSG);
	say("remove=%s", rc_name(fi_av_remove(A->av, &A->peer[1], 1, 0)));
	fi_av_insert(A->av, B->name, 1, &reused, 0, NULL);
	say("reused=%d", reused == A->peer[1]);
	say("duplicate=%d", fi_av_insert(A->av, B->name, 1, &again, 0, NULL));
	say("same=%d", again == reused);
}

static void close_bound_av(void)
{
	SETUP(.caps = FI_MSG);
	say("close=%s", rc_name(fi_close(&A->av->fid)));
	emit(line);
	emit("\n");
	/* Some providers have freed a part of it. */
	_exit(0);
}

static void close_bound_counter(void)
{
	SETUP(.caps = FI_MSG, .counters = true);
	say("close=%s", rc_name(fi_close(&A->tx_cntr->fid)));
}

static void say_wait(enum fi_wait_obj wait_obj)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = wait_obj };

	open_first(FI_MSG);
	must(fi_cntr_open(A->domain, &attr, &A->tx_cntr, NULL), "cntr_open");
	say("reached=%s", rc_name(fi_cntr_wait(A->tx_cntr, 0, 5)));
	say("unreached=%s", rc_name(fi_cntr_wait(A->tx_cntr, 1, 5)));
}

static void counter_wait(void)
{
	say_wait(FI_WAIT_UNSPEC);
}

static void counter_wait_without_object(void)
{
	say_wait(FI_WAIT_NONE);
}

static void say_min_multi_recv(const char *name)
{
	size_t min = 0, len = sizeof min;
	int rc = fi_getopt(&A->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min, &len);

	if (rc)
		say("%s=%s", name, rc_name(rc));
	else
		say("%s=%zu", name, min);
}

static void early_getopt(void)
{
	open_first(FI_MSG | FI_MULTI_RECV);
	say_min_multi_recv("default");
}

static void options(void)
{
	size_t value = 100;

	SETUP(.caps = FI_MSG | FI_MULTI_RECV);
	say_min_multi_recv("default");
	say("unknown=%s", rc_name(fi_setopt(&A->ep->fid, FI_OPT_ENDPOINT, 99, &value, sizeof value)));
}

static void cancel_multi_recv(void)
{
	struct fi_msg msg = { .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = CTX(1) };
	struct event *ev;

	SETUP(.caps = FI_MSG | FI_MULTI_RECV);
	msg.msg_iov = &(struct iovec){ B->buf, 1 << 16 };
	msg.desc = &B->desc;
	must(fi_recvmsg(B->ep, &msg, FI_MULTI_RECV | FI_COMPLETION), "recvmsg");
	must(fi_cancel(&B->ep->fid, CTX(1)), "cancel");
	ev = await(&B->rx, 1);
	say("rx=%s released=%d", outcome(ev), ev && (ev->e.flags & FI_MULTI_RECV));
}

/* B comes back at its old address, twice. A never touches its address vector. */
static void restart(void)
{
	struct sockaddr_in address;

	SETUP(.caps = FI_TAGGED);
	if (info->addr_format == FI_ADDR_STR) {
		say("skip=no_port");
		return;
	}
	memcpy(&address, B->name, sizeof address);
	warm_up(A, B);
	free(info->src_addr);
	info->src_addr = memcpy(malloc(sizeof address), &address, sizeof address);
	info->src_addrlen = sizeof address;
	for (int round = 1; round <= 2; round++) {
		ssize_t rc;

		close_node(B);
		settle(ON_A);
		start_node(B, &(struct config){ 0 });
		introduce(B, A);
		trecv(B, 0, 8, round, round);
		rc = RETRY(try_tsend(A, B, 0, 8, round, 10 + round));
		say("post%d=%s", round, rc_name(rc));
		say("rx%d=%s", round, outcome(rc ? NULL : await(&B->rx, round)));
	}
}

/* Not recorded: only a provider of connected endpoints has one. */
static void connected_cq_formats(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_cq_attr data = { .format = FI_CQ_FORMAT_DATA }, tagged = { .format = FI_CQ_FORMAT_TAGGED };

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(provider);
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info)) {
		say("skip=ENODATA");
		return;
	}
	must(fi_fabric(info->fabric_attr, &A->fabric, NULL), "fabric");
	must(fi_domain(A->fabric, info, &A->domain, NULL), "domain");
	say("data=%s", rc_name(fi_cq_open(A->domain, &data, &A->tx.cq, NULL)));
	say("tagged=%s", rc_name(fi_cq_open(A->domain, &tagged, &A->rx.cq, NULL)));
}

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct probe_case cases[] = {
		CASE(shared_keys), CASE(odd_regions), CASE(av_sizes), CASE(av_changes),
		CASE(close_bound_av), CASE(close_bound_counter), CASE(counter_wait),
		CASE(counter_wait_without_object), CASE(early_getopt), CASE(options),
		CASE(cancel_multi_recv), CASE(restart), CASE(connected_cq_formats),
	};

	return harness_main(argc, argv, cases, COUNT_OF(cases));
}
