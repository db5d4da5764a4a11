/*
 * A server posts its receive only after it has accepted, and is often in time.
 *
 * The client's send then fails on the seeds that hold the server up. With --fixed the receive comes first.
 *
 * cc -g verbs_late_receive.c -o verbs_late_receive -lrdmacm -libverbs
 * muslin exec --on nic:roce --seeds 0..100 -- ./verbs_late_receive server : ./verbs_late_receive client
 */
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEED(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

static char text[16];
/* With no retries, a send that finds no receive fails at once. */
static struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 0 };

static struct rdma_cm_id *endpoint(int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	NEED(!rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address));
	NEED(!rdma_create_ep(&id, address, NULL, &queues));
	return id;
}

static void serve(bool fixed)
{
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE), *id;
	struct ibv_wc wc;

	NEED(!rdma_listen(listener, 1) && !rdma_get_request(listener, &id));
	struct ibv_mr *region = rdma_reg_msgs(id, text, sizeof text);
	NEED(!fixed || !rdma_post_recv(id, NULL, text, sizeof text, region));
	NEED(!rdma_accept(id, &param));
	NEED(fixed || !rdma_post_recv(id, NULL, text, sizeof text, region));
	NEED(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	puts(text);
}

static void greet(void)
{
	struct rdma_cm_id *id = endpoint(0);
	struct ibv_mr *region = rdma_reg_msgs(id, strcpy(text, "hello"), sizeof text);
	struct ibv_wc wc;

	NEED(!rdma_connect(id, &param));
	NEED(!rdma_post_send(id, NULL, text, sizeof text, region, 0));
	NEED(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	NEED(argc > 1);
	if (!strcmp(argv[1], "server"))
		serve(argc > 2 && !strcmp(argv[2], "--fixed"));
	else
		greet();
	return 0;
}
