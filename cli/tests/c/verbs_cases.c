/*
 * Prints one line for each behaviour of an RDMA adapter, so that two adapters can be compared.
 * With no argument it runs every case.
 */
#define _GNU_SOURCE
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include "verbs_harness.h"

static void transfer(enum ibv_qp_type type, enum ibv_wr_opcode opcode, int len)
{
	CONNECT(.type = type);
	receive(BYTES);
	post(request(opcode, len));
	show(&a);
	show_quiet(&b);
	say("moved=%d", count(&b, 'a') + count(&a, 'b'));
}

static void rc_send(void) { transfer(IBV_QPT_RC, IBV_WR_SEND, 5000); }
static void rc_send_immediate(void) { transfer(IBV_QPT_RC, IBV_WR_SEND_WITH_IMM, 10); }
static void rc_send_nothing(void) { transfer(IBV_QPT_RC, IBV_WR_SEND, 0); }
static void rc_write(void) { transfer(IBV_QPT_RC, IBV_WR_RDMA_WRITE, 5000); }
static void rc_write_immediate(void) { transfer(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, 100); }
static void rc_read(void) { transfer(IBV_QPT_RC, IBV_WR_RDMA_READ, 5000); }
static void uc_send(void) { transfer(IBV_QPT_UC, IBV_WR_SEND, 5000); }
static void uc_write(void) { transfer(IBV_QPT_UC, IBV_WR_RDMA_WRITE, 5000); }

static void ud_send(void)
{
	CONNECT(.type = IBV_QPT_UD);
	receive(140);
	post(request(IBV_WR_SEND_WITH_IMM, 100));
	show(&a);
	show(&b);
	say("payload_at_40=%d", !memcmp(b.bytes + 40, a.bytes, 100));
}

static void ud_reply(void)
{
	struct ibv_wc wc;
	struct ibv_sge sge;

	CONNECT(.type = IBV_QPT_UD);
	receive(140);
	receive_into(&a, part(&a, 1000, 140));
	post(request(IBV_WR_SEND, 100));
	show(&a);
	NEED(await(&b, &wc, PATIENT_MS));
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	sge = part(&b, 200, 8);
	wr.wr.ud = (typeof(wr.wr.ud)){ ibv_create_ah_from_wc(pd, &wc, (void *)b.bytes, 1), wc.src_qp, QKEY };
	say("ah=%s", made(wr.wr.ud.ah));
	ibv_post_send(b.qp, &wr, &bad);
	show(&a);
}

static void atomics(void)
{
	uint64_t *remote = (uint64_t *)b.bytes, *found = (uint64_t *)a.bytes;
	const uint64_t steps[][3] = {
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, 3 }, { IBV_WR_ATOMIC_CMP_AND_SWP, 7, 1 }, { IBV_WR_ATOMIC_CMP_AND_SWP, 8, 2 },
	};

	CONNECT();
	*remote = 5;
	for (int step = 0; step < 3; step++) {
		struct ibv_send_wr wr = request(steps[step][0], 8);

		wr.wr.atomic.compare_add = steps[step][1];
		wr.wr.atomic.swap = steps[step][2];
		post(wr);
		show(&a);
		say("found=%d now=%d", (int)*found, (int)*remote);
	}
}

static void scatter_gather(void)
{
	CONNECT();
	struct ibv_sge from[] = { part(&a, 0, 10), part(&a, 100, 20) }, to[] = { part(&b, 0, 5), part(&b, 50, 99) };
	struct ibv_recv_wr *bad, in = { .sg_list = to, .num_sge = 2 };
	struct ibv_send_wr wr = request(IBV_WR_SEND, 0);

	memset(a.bytes + 100, 'c', 20);
	wr.sg_list = from;
	wr.num_sge = 2;
	ibv_post_recv(b.qp, &in, &bad);
	post(wr);
	show(&b);
	say("first=%.6s second=%.26s", b.bytes, b.bytes + 50);
}

static void inline_data(void)
{
	char text[] = "before";

	CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_SEND, 0);
	*wr.sg_list = (struct ibv_sge){ (uintptr_t)text, sizeof text, 0 };
	wr.send_flags |= IBV_SEND_INLINE;
	post(wr);
	strcpy(text, "after");
	receive(100);
	show(&b);
	say("text=%.7s", b.bytes);
	*wr.sg_list = part(&a, 0, a.cap.max_inline_data + 1);
	say("too_long=%s", code(post(wr)));
}

/* The write must carry what the read brought. */
static void fence(void)
{
	CONNECT();
	struct ibv_send_wr read = request(IBV_WR_RDMA_READ, 4000), write = read;
	write.opcode = IBV_WR_RDMA_WRITE;
	write.wr_id = 2;
	write.wr.rdma.remote_addr += 8000;
	write.send_flags |= IBV_SEND_FENCE;
	read.next = &write;
	post(read);
	show(&a);
	show(&a);
	say("stale=%d", count(&b, 'a'));
}

static void selective_signalling(void)
{
	CONNECT();
	for (int id = 1; id <= 3; id++) {
		struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 8);

		wr.wr_id = id;
		wr.send_flags = id == 2 ? IBV_SEND_SIGNALED : 0;
		post(wr);
	}
	show(&a);
	show_quiet(&a);
}

static void nothing_signalled(void)
{
	int posted = 0, error = 0;

	CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 8);
	for (wr.send_flags = 0; posted < 40 && !(error = post(wr)); posted++)
		usleep(20000);
	say("posted=%d stop=%s", posted, code(error));
}

static void extended_post(void)
{
	CONNECT(.is_extended = 1);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	receive(100);
	for (int is_aborted = 1; is_aborted >= 0; is_aborted--) {
		ibv_wr_start(qp);
		qp->wr_id = 1 + is_aborted;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, 7);
		qp->wr_id = 5;
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.bytes + 200);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, 30);
		if (is_aborted)
			ibv_wr_abort(qp);
	}
	say("complete=%s", code(ibv_wr_complete(qp)));
	show(&a);
	show(&a);
	show(&b);
	say("text=%.7s moved=%d", b.bytes, count(&b, 'a'));
}

static void send_twice(void)
{
	post(request(IBV_WR_SEND, 100));
	post(request(IBV_WR_SEND, 100));
	show(&a);
	show(&a);
	show_states();
}

static void no_receive(void)
{
	CREATE();
	a.attr.rnr_retry = 1;
	connect_both();
	send_twice();
}

static void late_receive(void)
{
	CONNECT();
	post(request(IBV_WR_SEND, 100));
	show_quiet(&a);
	receive(100);
	show(&a);
	show(&b);
}

static void send_and_show(int len)
{
	post(request(IBV_WR_SEND, len));
	show(&a);
	show_quiet(&b);
	show_states();
}

static void uc_no_receive(void) { CONNECT(.type = IBV_QPT_UC); send_and_show(100); }
static void ud_no_receive(void) { CONNECT(.type = IBV_QPT_UD); send_and_show(100); }
static void short_receive(void) { CONNECT(); receive(50); send_and_show(100); }
static void ud_no_room_for_header(void) { CONNECT(.type = IBV_QPT_UD); receive(100); send_and_show(100); }
static void ud_too_long(void) { CONNECT(.type = IBV_QPT_UD); receive(BYTES); send_and_show(5000); }

static void ud_wrong_qkey(void)
{
	CREATE(.type = IBV_QPT_UD);
	b.attr.qkey++;
	connect_both();
	receive(200);
	send_and_show(100);
}

static void wrong_receive_key(void)
{
	CONNECT();
	struct ibv_sge sge = part(&b, 0, 100);
	sge.lkey ^= 0x40;
	receive_into(&b, sge);
	send_and_show(100);
}

static void fail(struct ibv_send_wr wr)
{
	int error = post(wr);

	if (error)
		say("post=%s", code(error));
	else
		show(&a);
	show_states();
	say("moved=%d", count(&b, 'a') + count(&a, 'b'));
}

#define FAILING(name, opcode, len, change)                    \
	static void name(void)                                \
	{                                                     \
		CONNECT();                                    \
		struct ibv_send_wr wr = request(opcode, len); \
		change;                                       \
		fail(wr);                                     \
	}

static struct ibv_mr *again(struct side *it, int rights)
{
	return ibv_reg_mr(pd, it->bytes, BYTES, rights);
}

FAILING(wrong_local_key, IBV_WR_RDMA_WRITE, 100, wr.sg_list->lkey ^= 0x40)
FAILING(local_overrun, IBV_WR_RDMA_WRITE, 100, wr.sg_list->addr += BYTES - 50)
FAILING(read_into_read_only, IBV_WR_RDMA_READ, 100, wr.sg_list->lkey = again(&a, 0)->lkey)
FAILING(wrong_remote_key, IBV_WR_RDMA_WRITE, 100, wr.wr.rdma.rkey ^= 0x40)
FAILING(remote_overrun, IBV_WR_RDMA_WRITE, 100, wr.wr.rdma.remote_addr += BYTES - 50)
FAILING(no_write_right, IBV_WR_RDMA_WRITE, 100, wr.wr.rdma.rkey = again(&b, IBV_ACCESS_REMOTE_READ)->rkey)
FAILING(no_read_right, IBV_WR_RDMA_READ, 100, wr.wr.rdma.rkey = again(&b, IBV_ACCESS_LOCAL_WRITE)->rkey)
FAILING(other_domain, IBV_WR_RDMA_WRITE, 100, wr.wr.rdma.rkey = ibv_reg_mr(ibv_alloc_pd(context), b.bytes, BYTES, ALL)->rkey)
FAILING(deregistered_target, IBV_WR_RDMA_WRITE, 100, ibv_dereg_mr(b.mr))
FAILING(empty_write_needs_no_key, IBV_WR_RDMA_WRITE, 0, wr.wr.rdma.rkey = 0)
FAILING(misaligned_atomic, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, wr.wr.atomic.remote_addr += 4)
FAILING(too_many_buffers, IBV_WR_RDMA_WRITE, 8, (wr.num_sge = 33, wr.sg_list = calloc(33, sizeof *wr.sg_list)))

#define MISCONNECTED(name, opcode, change) \
	static void name(void)             \
	{                                  \
		CREATE();                  \
		a.attr.retry_cnt = 1;      \
		change;                    \
		connect_both();            \
		fail(request(opcode, 8));  \
	}

MISCONNECTED(queue_pair_lacks_right, IBV_WR_RDMA_WRITE, b.attr.qp_access_flags = 0)
MISCONNECTED(no_responder_resources, IBV_WR_RDMA_READ, b.attr.max_dest_rd_atomic = 0)
MISCONNECTED(wrong_number, IBV_WR_RDMA_WRITE, a.attr.dest_qp_num += 1000)
MISCONNECTED(wrong_number_back, IBV_WR_RDMA_WRITE, b.attr.dest_qp_num += 1000)
MISCONNECTED(psn_ahead, IBV_WR_RDMA_WRITE, a.attr.sq_psn += 50)
MISCONNECTED(psn_behind, IBV_WR_RDMA_WRITE, a.attr.sq_psn -= 50)

static void peer_not_ready(void)
{
	CREATE();
	a.attr.retry_cnt = 1;
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_INIT);
	fail(request(IBV_WR_RDMA_WRITE, 8));
}

static void peer_ready_in_time(void)
{
	CREATE();
	a.attr.timeout = 16;
	bring_up(&a, IBV_QPS_RTS);
	post(request(IBV_WR_RDMA_WRITE, 8));
	usleep(100000);
	bring_up(&b, IBV_QPS_RTR);
	show(&a);
}

static void flush(void)
{
	CONNECT();
	receive(100);
	modify(&b, IBV_QPS_ERR, IBV_QP_STATE);
	show(&b);
	modify(&a, IBV_QPS_ERR, IBV_QP_STATE);
	struct ibv_send_wr wr = request(IBV_WR_SEND, 8);
	wr.send_flags = 0;
	say("post=%s", code(post(wr)));
	show_quiet(&a);
}

static void receive_after_error(void)
{
	CONNECT();
	modify(&b, IBV_QPS_ERR, IBV_QP_STATE);
	usleep(QUIET_MS * 1000);
	say("post=%s", code(receive(100)));
	show_quiet(&b);
}

static void reset_and_reconnect(void)
{
	CONNECT();
	receive(10);
	modify(&a, IBV_QPS_RESET, IBV_QP_STATE);
	modify(&b, IBV_QPS_RESET, IBV_QP_STATE);
	connect_both();
	receive(100);
	send_and_show(100);
}

static void post_too_early(void)
{
	CREATE();
	bring_up(&a, IBV_QPS_RTR);
	say("send=%s", code(post(request(IBV_WR_SEND, 8))));
}

static void receive_too_early(void)
{
	CREATE();
	say("receive=%s", code(receive(8)));
}

static void full_receive_queue(void)
{
	int posted = 0, error;

	CONNECT();
	while (!(error = receive(8)))
		posted++;
	say("posted=%d stop=%s", posted, code(error));
}

static void missing_attribute(void)
{
	CREATE();
	bring_up(&a, IBV_QPS_INIT);
	say("rtr=%s", code(modify(&a, IBV_QPS_RTR, TO_RTR | IBV_QP_MAX_DEST_RD_ATOMIC)));
}

/* For each step of each type, the bits whose absence or presence is refused. */
static void masks(void)
{
	const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	const int needed[][3] = {
		{ TO_INIT | IBV_QP_ACCESS_FLAGS, TO_RTR | RC_TO_RTR, TO_RTS | RC_TO_RTS },
		{ TO_INIT | IBV_QP_ACCESS_FLAGS, TO_RTR, TO_RTS },
		{ TO_INIT | IBV_QP_QKEY, IBV_QP_STATE, TO_RTS },
	};

	for (int type = 0; type < 3; type++) {
		CREATE(.type = types[type]);
		a.attr.alt_ah_attr = a.attr.ah_attr;
		a.attr.alt_port_num = 1;
		for (int step = 0; step < 3; step++) {
			int refused = 0;

			for (int bit = 1 << 2; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
				modify(&a, IBV_QPS_RESET, IBV_QP_STATE);
				bring_up(&a, step);
				refused |= modify(&a, step + 1, needed[type][step] ^ bit) ? bit : 0;
			}
			say("%x", refused);
		}
	}
}

static void bad_changes(void)
{
	CREATE();
	say("skip=%s", code(modify(&a, IBV_QPS_RTR, TO_RTR | RC_TO_RTR)));
	a.attr.port_num = 2;
	say("port=%s", code(modify(&a, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS)));
	bring_up(&b, IBV_QPS_INIT);
	b.attr.ah_attr.is_global = 0;
	say("no_grh=%s", code(modify(&b, IBV_QPS_RTR, TO_RTR | RC_TO_RTR)));
	b.attr.ah_attr.is_global = 1;
	b.attr.ah_attr.grh.sgid_index = 5;
	say("no_gid=%s", code(modify(&b, IBV_QPS_RTR, TO_RTR | RC_TO_RTR)));
}

static void too_many_reads(void)
{
	CREATE();
	bring_up(&b, IBV_QPS_INIT);
	b.attr.max_dest_rd_atomic = 200;
	say("rtr=%s", code(modify(&b, IBV_QPS_RTR, TO_RTR | RC_TO_RTR)));
}

static void empty_region(void)
{
	say("region=%s", made(ibv_reg_mr(pd, a.bytes, 0, 0)));
}

static void bad_registrations(void)
{
	void *read_only = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	say("remote_only=%s", made(ibv_reg_mr(pd, a.bytes, 8, IBV_ACCESS_REMOTE_WRITE)));
	say("unmapped=%s", made(ibv_reg_mr(pd, (void *)4096, 8, 0)));
	say("read_only=%s", made(ibv_reg_mr(pd, read_only, 8, 0)));
	say("written=%s", made(ibv_reg_mr(pd, read_only, 8, IBV_ACCESS_LOCAL_WRITE)));
}

static void sizes(void)
{
	CREATE(.cqe = 20);
	struct ibv_qp_init_attr init = { .send_cq = a.cq, .recv_cq = a.cq, .cap = { 1, 1, 99, 1 }, .qp_type = IBV_QPT_RC };
	say("cqe=%d sge=%s", a.cq->cqe, made(ibv_create_qp(pd, &init)));
	say("empty_cq=%s", made(ibv_create_cq(context, 0, NULL, NULL, 0)));
	say("huge_cq=%s", made(ibv_create_cq(context, 1 << 30, NULL, NULL, 0)));
	say("resize=%s", code(ibv_resize_cq(a.cq, 100)));
	say("cqe=%d", a.cq->cqe);
}

static void busy_objects(void)
{
	CREATE(.has_srq = 1, .has_channel = 1);
	say("pd=%s cq=%s", code(ibv_dealloc_pd(pd)), code(ibv_destroy_cq(a.cq)));
	say("srq=%s channel=%s", code(ibv_destroy_srq(srq)), code(ibv_destroy_comp_channel(channel)));
	ibv_destroy_qp(b.qp);
	say("then=%s", code(ibv_destroy_srq(srq) ?: ibv_destroy_cq(b.cq)));
}

static void cq_overrun(void)
{
	CONNECT(.cqe = 3);
	for (int posted = 0; posted < 5; posted++)
		post(request(IBV_WR_RDMA_WRITE, 8));
	show_event(IBV_EVENT_CQ_ERR);
}

static void shared_receives(void)
{
	CONNECT(.has_srq = 1);
	for (int posted = 0; posted < 3; posted++)
		receive(100);
	say("limit=%s", code(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT)));
	for (int sent = 0; sent < 2; sent++) {
		post(request(IBV_WR_SEND, 8));
		show(&b);
		show_event(IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	modify(&b, IBV_QPS_ERR, IBV_QP_STATE);
	show_quiet(&b);
}

static void last_receive_event(void)
{
	CONNECT(.has_srq = 1);
	modify(&b, IBV_QPS_ERR, IBV_QP_STATE);
	show_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void access_error_event(void)
{
	wrong_remote_key();
	show_event(IBV_EVENT_QP_ACCESS_ERR);
}

static void send_for_event(const char *name, int flags)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, 8);
	struct ibv_cq *cq = NULL;
	void *owner = NULL;

	wr.send_flags = flags;
	receive(8);
	post(wr);
	if (is_readable(channel->fd) && !ibv_get_cq_event(channel, &cq, &owner))
		ibv_ack_cq_events(cq, 1);
	say("%s=%d", name, cq == b.cq && owner == &b);
}

static void completion_events(void)
{
	struct ibv_cq *cq;
	void *owner;

	CONNECT(.has_channel = 1);
	ibv_req_notify_cq(b.cq, 0);
	send_for_event("armed", 0);
	send_for_event("again", 0);
	ibv_req_notify_cq(b.cq, 1);
	say("for_old_entries=%d", is_readable(channel->fd));
	send_for_event("plain", 0);
	send_for_event("solicited", IBV_SEND_SOLICITED);
	fcntl(channel->fd, F_SETFL, O_NONBLOCK);
	say("empty=%s", code(ibv_get_cq_event(channel, &cq, &owner) ? errno : 0));
}

static struct rdma_event_channel *channels[2];
static struct rdma_cm_id *listener, *ids[2];

/* Prints the next event of the client (0) or the server (1). */
static void show_cm(int side)
{
	struct rdma_cm_event *event;

	if (!poll(&(struct pollfd){ channels[side]->fd, POLLIN }, 1, PATIENT_MS)) {
		say("%d=none", side);
		return;
	}
	NEED(!rdma_get_cm_event(channels[side], &event));
	const struct rdma_conn_param *it = &event->param.conn;
	say("%d=%s/%d", side, rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status);
	if (it->private_data_len)
		printf("/%d:%.5s", it->private_data_len, (const char *)it->private_data);
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		printf("/depths%d,%d", it->responder_resources, it->initiator_depth);
		ids[1] = event->id;
	}
	rdma_ack_cm_event(event);
}

static void create_cm_qp(int side)
{
	NEED(!rdma_create_qp(ids[side], NULL, &(struct ibv_qp_init_attr){ .cap = { 4, 4, 1, 1 }, .qp_type = IBV_QPT_RC }));
}

static void ask_to_connect(int is_listening)
{
	static int port = 7400;
	struct sockaddr_in address = { AF_INET, htons(++port) };
	struct rdma_conn_param param = { "hello", 5, 2, 3, .retry_count = 5, .rnr_retry_count = 4 };

	memcpy(&address.sin_addr, own_address().grh.dgid.raw + 12, 4);
	for (int side = 0; side < 2; side++)
		NEED(channels[side] = rdma_create_event_channel());
	NEED(!rdma_create_id(channels[0], &ids[0], NULL, RDMA_PS_TCP));
	NEED(!rdma_create_id(channels[1], &listener, NULL, RDMA_PS_TCP));
	NEED(!is_listening || !(rdma_bind_addr(listener, (void *)&address) || rdma_listen(listener, 1)));
	NEED(!rdma_resolve_addr(ids[0], NULL, (void *)&address, PATIENT_MS));
	show_cm(0);
	NEED(!rdma_resolve_route(ids[0], PATIENT_MS));
	show_cm(0);
	create_cm_qp(0);
	NEED(!rdma_connect(ids[0], &param));
	show_cm(is_listening);
}

static void cm_connection(void)
{
	struct ibv_qp_attr it;
	struct ibv_qp_init_attr init;

	ask_to_connect(1);
	create_cm_qp(1);
	NEED(!rdma_accept(ids[1], &(struct rdma_conn_param){ "reply", 5, 2, 1, .rnr_retry_count = 6 }));
	show_cm(0);
	show_cm(1);
	for (int side = 0; side < 2; side++) {
		NEED(!ibv_query_qp(ids[side]->qp, &it, IBV_QP_STATE, &init));
		say("qp=%d/rights%x/retries%d,%d/depths%d,%d", it.qp_state, it.qp_access_flags & REMOTE, it.retry_cnt,
		    it.rnr_retry, it.max_dest_rd_atomic, it.max_rd_atomic);
	}
	for (int side = 0; side < 2; side++) {
		NEED(!rdma_disconnect(ids[side]));
		show_cm(!side);
	}
}

static void cm_rejection(void)
{
	ask_to_connect(1);
	NEED(!rdma_reject(ids[1], "sorry", 5));
	show_cm(0);
}

static void cm_no_listener(void) { ask_to_connect(0); }

static void cm_request_destroyed(void)
{
	ask_to_connect(1);
	rdma_destroy_id(ids[1]);
	show_cm(0);
}

static void cm_port_in_use(void)
{
	struct sockaddr_in address = { AF_INET, htons(7300) };
	struct rdma_cm_id *id[2];

	for (int index = 0; index < 2; index++) {
		NEED(!rdma_create_id(rdma_create_event_channel(), &id[index], NULL, RDMA_PS_TCP));
		say("bind=%s", code(rdma_bind_addr(id[index], (void *)&address) ? errno : 0));
	}
}

#define CASE(name) { #name, name }
static const struct { const char *name; void (*run)(void); } cases[] = {
	CASE(rc_send), CASE(rc_send_immediate), CASE(rc_send_nothing), CASE(rc_write), CASE(rc_write_immediate),
	CASE(rc_read), CASE(uc_send), CASE(uc_write), CASE(ud_send), CASE(ud_reply), CASE(atomics),
	CASE(scatter_gather), CASE(inline_data), CASE(fence), CASE(selective_signalling), CASE(nothing_signalled),
	CASE(extended_post), CASE(no_receive), CASE(late_receive), CASE(uc_no_receive), CASE(ud_no_receive),
	CASE(short_receive), CASE(ud_no_room_for_header), CASE(ud_too_long), CASE(ud_wrong_qkey),
	CASE(wrong_receive_key), CASE(wrong_local_key), CASE(local_overrun), CASE(read_into_read_only),
	CASE(wrong_remote_key), CASE(remote_overrun), CASE(no_write_right), CASE(no_read_right), CASE(other_domain),
	CASE(deregistered_target), CASE(empty_write_needs_no_key), CASE(misaligned_atomic), CASE(too_many_buffers),
	CASE(queue_pair_lacks_right), CASE(no_responder_resources), CASE(wrong_number), CASE(wrong_number_back),
	CASE(psn_ahead), CASE(psn_behind), CASE(peer_not_ready), CASE(peer_ready_in_time), CASE(flush),
	CASE(receive_after_error), CASE(reset_and_reconnect),
	CASE(post_too_early), CASE(receive_too_early), CASE(full_receive_queue),
	CASE(missing_attribute), CASE(masks), CASE(bad_changes), CASE(too_many_reads),
	CASE(empty_region), CASE(bad_registrations), CASE(sizes),
	CASE(busy_objects), CASE(cq_overrun), CASE(shared_receives), CASE(last_receive_event),
	CASE(access_error_event), CASE(completion_events), CASE(cm_connection), CASE(cm_rejection),
	CASE(cm_no_listener), CASE(cm_request_destroyed), CASE(cm_port_in_use), { 0 },
};

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	setvbuf(stdout, NULL, _IONBF, 0);
	NEED(devices && devices[0]);
	for (int index = 0; cases[index].name; index++) {
		if (argc > 1 && strcmp(argv[1], cases[index].name))
			continue;
		printf("%s:", cases[index].name);
		NEED((context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
		cases[index].run();
		ibv_close_device(context);
		putchar('\n');
	}
	return 0;
}
