/* The calls that middleware makes beyond plain transfers: `middleware PROVIDER CASE`. */
#include "harness.h"

static struct fid_cntr *open_counter(struct node *n)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP };
	struct fid_cntr *counter;

	must(fi_cntr_open(n->domain, &attr, &counter, NULL), "cntr_open");
	return counter;
}

static void write_to(struct node *to, uint64_t base, uint64_t key, int ctx)
{
	must(RETRY(fi_write(A->ep, A->buf, 8, A->desc, addr_of(A, to), base, key, CTX(ctx))), "write");
	await(&A->tx, ctx);
}

/* Two writes reach the counted region and one another. The endpoint's counter is bound last. */
static void region_counter(void)
{
	static char cells[64];
	struct fid_mr *mr;

	SETUP(.caps = FI_RMA | FI_RMA_EVENT);
	struct fid_cntr *of_region = open_counter(B), *of_endpoint = open_counter(B);
	uint64_t base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)cells : 0;

	must(fi_mr_reg(B->domain, cells, sizeof cells, FI_REMOTE_WRITE, 0, 7, FI_RMA_EVENT, &mr, NULL), "mr_reg");
	int rc = fi_mr_bind(mr, &of_region->fid, FI_REMOTE_WRITE);

	say("bind=%s", rc_name(rc));
	if (!rc) {
		say("late_bind=%s", rc_name(fi_ep_bind(B->ep, &of_endpoint->fid, FI_REMOTE_WRITE)));
		if (info->domain_attr->mr_mode & FI_MR_ENDPOINT)
			must(fi_mr_bind(mr, &B->ep->fid, 0), "mr_bind");
		must(fi_mr_enable(mr), "mr_enable");
		write_to(B, base, fi_mr_key(mr), 0);
		write_to(B, base, fi_mr_key(mr), 1);
		write_to(B, B->base, B->key, 2);
		settle(ON_ALL);
		say("region=%" PRIu64 " endpoint=%" PRIu64, fi_cntr_read(of_region), fi_cntr_read(of_endpoint));
	}
	CLOSE(mr);
	CLOSE(B->window_mr);
	CLOSE(B->ep);
	CLOSE(of_region);
	CLOSE(of_endpoint);
}

/* Two endpoints of one domain take their messages from one queue of receives. */
static void shared_receives(void)
{
	struct fid_ep *shared, *members[2];

	SETUP(.caps = FI_MSG);
	int rc = fi_srx_context(B->domain, info->rx_attr, &shared, NULL);

	say("open=%s", rc_name(rc));
	if (rc)
		return;
	info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	for (int i = 0; i < 2; i++)
		must(fi_recv(shared, B->buf + 8 * i, 8, B->desc, FI_ADDR_UNSPEC, CTX(i)), "recv");
	for (int i = 0; i < 2; i++) {
		char name[256];
		size_t len = sizeof name;
		fi_addr_t to;

		must(fi_endpoint(B->domain, info, &members[i], NULL), "endpoint");
		must(fi_ep_bind(members[i], &B->av->fid, 0), "bind_av");
		must(fi_ep_bind(members[i], &B->rx.cq->fid, FI_TRANSMIT | FI_RECV), "bind_cq");
		must(fi_ep_bind(members[i], &shared->fid, 0), "bind_srx");
		must(fi_enable(members[i]), "enable");
		must(fi_getname(&members[i]->fid, name, &len), "getname");
		must(fi_av_insert(A->av, name, 1, &to, 0, NULL) != 1, "av_insert");
		must(RETRY(fi_inject(A->ep, i ? "second" : "first", 7 - !i, to)), "inject");
		say("%s:%s", outcome(await(&B->rx, i)), (char *)B->buf + 8 * i);
	}
	CLOSE(members[0]);
	CLOSE(members[1]);
	CLOSE(shared);
}

static struct event *send_to_b(int ctx)
{
	must(fi_recv(B->ep, B->buf, 8, B->desc, FI_ADDR_UNSPEC, CTX(ctx)), "recv");
	must(RETRY(fi_inject(A->ep, "hello", 6, addr_of(A, B))), "inject");
	return await(&B->rx, ctx);
}

static void user_id(void)
{
	fi_addr_t id = 4242;

	SETUP(.caps = FI_MSG | FI_SOURCE, .b_ignorant = true);
	must(fi_av_insert(B->av, A->name, 1, &id, FI_AV_USER_ID, NULL) != 1, "av_insert");
	struct event *got = send_to_b(0);

	say("addr=%" PRIu64 " source=%" PRIu64, id, got ? got->src : 0);
}

/* The error entry of a stranger's message carries a name that the receiver can insert. */
static void source_error(void)
{
	SETUP(.caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR, .b_ignorant = true);
	struct event *got = send_to_b(0);

	say("%s:%s", outcome(got), (char *)B->buf);
	must(!got || fi_av_insert(B->av, got->e.err_data, 1, &B->peer[0], 0, NULL) != 1, "av_insert");
	got = send_to_b(1);
	say("%s:%s", outcome(got), src_name(B, got ? got->src : FI_ADDR_NOTAVAIL));
}

/* A and B share a VNI and differ in their service, and C is on another VNI. */
static void authorization(void)
{
	struct { uint32_t service; uint16_t vni; } keys[] = { { 1, 10 }, { 2, 10 }, { 1, 11 } };
	struct config config = { .caps = FI_MSG };

	get_info(config);
	for (int i = 0; i < 3; i++) {
		info->domain_attr->auth_key = (uint8_t *)&keys[i];
		info->domain_attr->auth_key_size = sizeof keys[i];
		start_node(&nodes[i], &config);
		introduce(A, &nodes[i]);
	}
	info->domain_attr->auth_key = NULL;
	for (int i = 1; i < 3; i++) {
		must(fi_recv(nodes[i].ep, nodes[i].buf, 8, NULL, FI_ADDR_UNSPEC, CTX(i)), "recv");
		must(RETRY(fi_send(A->ep, A->buf, 8, NULL, A->peer[i], CTX(10 + i))), "send");
		say("sent=%s", outcome(await(&A->tx, 10 + i)));
		say("received=%s", outcome(await(&nodes[i].rx, i)));
	}
}

/* gni's table of domain operations, and cxi's controls. */
static void extensions(void)
{
	enum { GNI_MBOX_MSG_MAX_SIZE = 9, CXI_SET_OPTIMIZED_MRS = -214695931, CXI_GET_OPTIMIZED_MRS };
	struct { int (*set)(struct fid *, int, void *), (*get)(struct fid *, int, void *); } *ops;
	uint32_t size = 0;
	bool is_on = false;

	SETUP(.caps = FI_MSG);
	if (!fi_open_ops(&A->domain->fid, "domain ops 1", 0, (void **)&ops, NULL)) {
		must(ops->get(&A->domain->fid, GNI_MBOX_MSG_MAX_SIZE, &size), "get");
		say("mailbox=%" PRIu32, size);
	}
	if (!fi_control(&A->domain->fid, CXI_GET_OPTIMIZED_MRS, &is_on)) {
		say("optimized=%d", is_on);
		must(fi_control(&A->domain->fid, CXI_SET_OPTIMIZED_MRS, &(bool){ false }), "set");
		must(fi_control(&A->domain->fid, CXI_GET_OPTIMIZED_MRS, &is_on), "get");
		say("then=%d", is_on);
	}
}

/* MPICH asks for completions through the endpoint's op_flags. */
static void multi_recv_with_op_flags(void)
{
	struct config config = { .caps = FI_MSG | FI_MULTI_RECV, .rx_bind = FI_SELECTIVE_COMPLETION };

	get_info(config);
	info->rx_attr->op_flags = FI_COMPLETION;
	start_node(A, &config);
	start_node(B, &config);
	introduce(A, B);
	struct iovec iov = { B->buf, BIG };
	struct fi_msg msg = { &iov, &B->desc, 1, FI_ADDR_UNSPEC, CTX(0), 0 };

	must(fi_recvmsg(B->ep, &msg, FI_MULTI_RECV | FI_COMPLETION), "recvmsg");
	for (int i = 0; i < 3; i++)
		must(RETRY(fi_inject(A->ep, "hello", 6, addr_of(A, B))), "inject");
	await_nth(&B->rx, 3);
	say("entries=%d", B->rx.n);
	must(fi_cancel(&B->ep->fid, CTX(0)), "cancel");
	struct event *last = await_nth(&B->rx, 4);

	say("%s released=%d", outcome(last), last && last->e.flags & FI_MULTI_RECV);
}

/* An endpoint that is opened on a passive one's handle takes its address. */
static void passive_handle(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_pep *passive;
	char names[2][64] = { 0 };
	size_t len = sizeof names[0];

	hints->ep_attr->type = FI_EP_MSG;
	hints->fabric_attr->prov_name = strdup(provider);
	must(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", "7471", FI_SOURCE, hints, &info), "getinfo");
	fi_freeinfo(hints);
	must(fi_fabric(info->fabric_attr, &A->fabric, NULL), "fabric");
	must(fi_domain(A->fabric, info, &A->domain, NULL), "domain");
	must(fi_passive_ep(A->fabric, info, &passive, NULL), "passive_ep");
	must(fi_getname(&passive->fid, names[0], &len), "getname");
	info->handle = &passive->fid;
	must(fi_endpoint(A->domain, info, &A->ep, NULL), "endpoint");
	info->handle = NULL;
	must(fi_getname(&A->ep->fid, names[1], &len), "getname");
	say("same=%d", !memcmp(names[0], names[1], len));
	CLOSE(passive);
}

/* shm's answer, given back as hints, must select virtual addresses again. */
static void repeated_hints(void)
{
	struct fi_info *again;

	SETUP(.caps = FI_MSG | FI_RMA);
	must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, info, &again), "getinfo");
	say("virtual=%d", !!(again->domain_attr->mr_mode & FI_MR_VIRT_ADDR));
	fi_freeinfo(again);
}

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct probe_case cases[] = {
		CASE(region_counter), CASE(shared_receives), CASE(user_id), CASE(source_error),
		CASE(authorization), CASE(extensions), CASE(multi_recv_with_op_flags),
		CASE(passive_handle), CASE(repeated_hints),
	};

	return harness_main(argc, argv, cases, COUNT_OF(cases));
}
