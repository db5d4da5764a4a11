/* Two queue pairs on one adapter, and a line of results for each case of verbs_cases.c. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BYTES = 16384, QKEY = 0x1111, GID_INDEX = 1 };
/* Soft-RoCE in an emulator is slow. What has not come after QUIET_MS is taken not to come. */
enum { PATIENT_MS = 5000, QUIET_MS = 300 };
enum {
	REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ALL = IBV_ACCESS_LOCAL_WRITE | REMOTE,
	TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RC_TO_RTR = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	TO_RTS = IBV_QP_STATE | IBV_QP_SQ_PSN,
	RC_TO_RTS = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
};

struct side {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_qp_cap cap;
	/* What the queue pair is given as it is connected. A case may change it first. */
	struct ibv_qp_attr attr;
	_Alignas(64) unsigned char bytes[BYTES];
};

/* Zeros are the usual choices. */
struct options {
	enum ibv_qp_type type;
	int cqe, has_srq, has_channel, is_extended;
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_srq *srq;
static struct ibv_comp_channel *channel;
static struct ibv_ah *ah;
static struct side a, b;

#define say(...) (putchar(' '), printf(__VA_ARGS__))
#define NEED(condition) ((condition) ? 0 : (printf(" died=%s\n", #condition), exit(2), 0))
#define CREATE(...) create((struct options){ __VA_ARGS__ })
#define CONNECT(...) (CREATE(__VA_ARGS__), connect_both())

static const char *code(int error)
{
	return error ? strerrorname_np(error) : "ok";
}

static const char *made(const void *object)
{
	return code(object ? 0 : errno);
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct ibv_ah_attr own_address(void)
{
	struct ibv_port_attr port;
	struct ibv_ah_attr path = { .port_num = 1 };

	NEED(!ibv_query_port(context, 1, &port));
	path.dlid = port.lid;
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		path.is_global = 1;
		path.grh = (struct ibv_global_route){ .sgid_index = GID_INDEX, .hop_limit = 1 };
		NEED(!ibv_query_gid(context, 1, GID_INDEX, &path.grh.dgid));
	}
	return path;
}

static void create_side(struct side *it, struct options options, int fill)
{
	NEED(it->cq = ibv_create_cq(context, options.cqe ?: 63, it, channel, 0)); /* cq */
	NEED(it->mr = ibv_reg_mr(pd, it->bytes, BYTES, ALL));
	struct ibv_qp_init_attr_ex init = {
		.send_cq = it->cq, .recv_cq = it->cq, .srq = it == &b ? srq : NULL,
		.cap = { 15, 15, 2, 2, 64 }, .qp_type = options.type ?: IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (options.is_extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE,
	};
	NEED(it->qp = ibv_create_qp_ex(context, &init));
	it->cap = init.cap;
	memset(it->bytes, fill, BYTES);
	it->attr = (struct ibv_qp_attr){
		.port_num = 1, .qkey = QKEY, .qp_access_flags = REMOTE, .path_mtu = IBV_MTU_1024,
		.ah_attr = own_address(), .rq_psn = 1000, .sq_psn = 1000, .max_rd_atomic = 4,
		.max_dest_rd_atomic = 4, .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
	};
}

static void create(struct options options)
{
	channel = options.has_channel ? ibv_create_comp_channel(context) : NULL;
	srq = options.has_srq ? ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 15, 1 } }) : NULL;
	create_side(&a, options, 'a');
	create_side(&b, options, 'b');
	a.attr.dest_qp_num = b.qp->qp_num;
	b.attr.dest_qp_num = a.qp->qp_num;
	NEED(ah = ibv_create_ah(pd, &a.attr.ah_attr));
}

static int modify(struct side *it, enum ibv_qp_state state, int mask)
{
	it->attr.qp_state = state;
	return ibv_modify_qp(it->qp, &it->attr, mask); /* modify */
}

/* Takes a queue pair from its state up to `last`. */
static void bring_up(struct side *it, enum ibv_qp_state last)
{
	int is_ud = it->qp->qp_type == IBV_QPT_UD, is_rc = it->qp->qp_type == IBV_QPT_RC;
	const int masks[] = {
		[IBV_QPS_INIT] = TO_INIT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
		[IBV_QPS_RTR] = is_ud ? IBV_QP_STATE : TO_RTR | (is_rc ? RC_TO_RTR : 0),
		[IBV_QPS_RTS] = TO_RTS | (is_rc ? RC_TO_RTS : 0),
	};

	for (unsigned state = it->qp->state + 1; state <= last; state++)
		NEED(!modify(it, state, masks[state]));
}

static void connect_both(void)
{
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
}

static struct ibv_sge part(struct side *it, int offset, int len)
{
	return (struct ibv_sge){ (uintptr_t)it->bytes + offset, len, it->mr->lkey };
}

static int receive_into(struct side *it, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = 100, .sg_list = &sge, .num_sge = 1 }, *bad;

	return it->qp->srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(it->qp, &wr, &bad);
}

static int receive(int len)
{
	return receive_into(&b, part(&b, 0, len));
}

/* A signalled request from the start of a's buffer to the start of b's. */
static struct ibv_send_wr request(enum ibv_wr_opcode opcode, int len)
{
	static struct ibv_sge sge;
	struct ibv_send_wr wr = {
		.wr_id = 1, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.imm_data = htonl(0xabc),
	};

	sge = part(&a, 0, len);
	if (a.qp->qp_type == IBV_QPT_UD)
		wr.wr.ud = (typeof(wr.wr.ud)){ ah, b.qp->qp_num, QKEY };
	else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (typeof(wr.wr.atomic)){ .remote_addr = (uintptr_t)b.bytes, .rkey = b.mr->rkey };
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){ (uintptr_t)b.bytes, b.mr->rkey };
	return wr;
}

static int post(struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(a.qp, &wr, &bad); /* post */
}

static int await(struct side *it, struct ibv_wc *wc, int milliseconds)
{
	for (long end = now_ms() + milliseconds; now_ms() < end; usleep(200))
		if (ibv_poll_cq(it->cq, 1, wc) == 1)
			return 1;
	return 0;
}

/* Prints a side's next completion. Of a failed one, only the status is defined. */
static void show_within(struct side *it, int milliseconds)
{
	static const char *const statuses[] = {
		[1] = "LOC_LEN", [2] = "LOC_QP_OP", [4] = "LOC_PROT", [5] = "FLUSH", [9] = "REM_INV_REQ",
		[10] = "REM_ACCESS", [11] = "REM_OP", [12] = "RETRY_EXC", [13] = "RNR_RETRY_EXC", [23] = NULL,
	};
	struct ibv_wc wc;

	say("%c=", it == &a ? 'a' : 'b');
	if (!await(it, &wc, milliseconds))
		printf("none");
	else if (wc.status)
		printf("%s", statuses[wc.status] ?: "other");
	else if (!(wc.opcode & IBV_WC_RECV))
		printf("op%d/id%d", wc.opcode, (int)wc.wr_id);
	else
		printf("op%d/len%u/grh%d/imm%x", wc.opcode, wc.byte_len,
		       it->qp->qp_type == IBV_QPT_UD && wc.wc_flags & IBV_WC_GRH,
		       wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : 0);
}

static void show(struct side *it)
{
	show_within(it, PATIENT_MS);
}

static void show_quiet(struct side *it)
{
	show_within(it, QUIET_MS);
}

static void show_states(void)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	usleep(QUIET_MS * 1000);
	for (struct side *it = &a; it; it = it == &a ? &b : NULL) {
		NEED(!ibv_query_qp(it->qp, &attr, IBV_QP_STATE, &init));
		say("%c_state=%d", it == &a ? 'a' : 'b', attr.qp_state);
	}
}

static int is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, QUIET_MS);
}

/* Prints whether an asynchronous event of this type comes. */
static void show_event(enum ibv_event_type type)
{
	struct ibv_async_event event;
	int has_come = 0;

	while (is_readable(context->async_fd) && !ibv_get_async_event(context, &event)) {
		has_come |= event.event_type == type;
		ibv_ack_async_event(&event);
	}
	say("event%d=%d", type, has_come);
}

static int count(struct side *it, int byte)
{
	int found = 0;

	for (int index = 0; index < BYTES; index++)
		found += it->bytes[index] == byte;
	return found;
}
