/* Mistakes and odd uses of verbs that verbs_cases.c cannot have: they hang, race or need another machine. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "verbs_harness.h"

static void spin(struct side *it)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(it->cq, 1, &wc)) /* spin */
		;
	say("status=%d", wc.status);
}

static void never_receives(void)
{
	CONNECT();
	post(request(IBV_WR_SEND, 8));
	spin(&a);
}

static void reuses(void)
{
	CONNECT();
	post(request(IBV_WR_RDMA_WRITE, 5000));
	a.bytes[7] = 'c';
	spin(&a);
	say("changed=%d", count(&b, 'c'));
}

static void deregisters(void)
{
	CONNECT();
	post(request(IBV_WR_RDMA_WRITE, 5000));
	ibv_dereg_mr(a.mr); /* deregister */
	spin(&a);
}

static void unmaps(void)
{
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, 0);
	*wr.sg_list = (struct ibv_sge){ (uintptr_t)page, 4096, ibv_reg_mr(pd, page, 4096, ALL)->lkey };
	post(wr);
	munmap(page, 4096);
	spin(&a);
}

/* As a cache of registrations does if it misses the munmap. */
static void remaps(void)
{
	const int rights = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
	char *pages = memset(mmap(NULL, 3 * 4096, rights, flags, -1, 0), 'o', 3 * 4096);

	CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 0);
	*wr.sg_list = (struct ibv_sge){ (uintptr_t)pages, 3 * 4096, ibv_reg_mr(pd, pages, 3 * 4096, ALL)->lkey };
	munmap(pages + 4096, 4096); /* unmap */
	mmap(pages + 4096, 4096, rights, flags | MAP_FIXED, -1, 0);
	memset(pages, 'n', 3 * 4096);
	post(wr);
	spin(&a);
	say("old=%d new=%d", count(&b, 'o'), count(&b, 'n'));
}

static void disagrees_on_mtu(void)
{
	CREATE();
	a.attr.path_mtu = IBV_MTU_4096;
	connect_both();
	for (int len = 1024; len <= 1025; len++) {
		post(request(IBV_WR_RDMA_WRITE, len));
		spin(&a);
	}
}

/* A completion that comes between the poll and the arming raises no event. */
static void arms_too_late(void)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *owner;

	CONNECT(.has_channel = 1);
	for (int round = 0; round < 20; round++) {
		post(request(IBV_WR_RDMA_WRITE, 8));
		while (!ibv_poll_cq(a.cq, 1, &wc)) {
			ibv_req_notify_cq(a.cq, 0);
			ibv_get_cq_event(channel, &cq, &owner);
		}
	}
}

/* Correct, but no two rounds of its loop are alike. */
static void scans_mailboxes(void)
{
	volatile unsigned char *boxes = b.bytes;
	volatile unsigned slots = 1000;

	CONNECT();
	post(request(IBV_WR_RDMA_WRITE, 1));
	for (unsigned round = 0; boxes[round % slots] != 'a'; round++)
		;
}

static void loads_by_path(void)
{
	void *library = dlopen("/usr/lib/x86_64-linux-gnu/libibverbs.so.1", RTLD_NOW);
	struct ibv_device **(*list)(int *) = dlsym(library, "ibv_get_device_list");

	say("%s", list(NULL)[0]->name);
}

static void forgets_to_acknowledge(void)
{
	struct ibv_cq *cq;
	void *owner;

	CONNECT(.has_channel = 1);
	ibv_req_notify_cq(a.cq, 0);
	post(request(IBV_WR_RDMA_WRITE, 8));
	ibv_get_cq_event(channel, &cq, &owner);
	ibv_destroy_qp(a.qp);
	ibv_destroy_cq(a.cq); /* destroy */
}

static void forgets_to_arm(void)
{
	struct ibv_cq *cq;
	void *owner;

	CONNECT(.has_channel = 1);
	post(request(IBV_WR_RDMA_WRITE, 8));
	ibv_get_cq_event(channel, &cq, &owner); /* wait */
}

static void locks_too_much(void)
{
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 3 * BYTES, 3 * BYTES });
	for (int index = 0; index < 3; index++)
		say("%s", made(ibv_reg_mr(pd, a.bytes, BYTES, 0)));
	exit(1);
}

static void passes_nonsense(void)
{
	CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_SEND, 8);
	say("wraps=%s", made(ibv_reg_mr(pd, a.bytes, SIZE_MAX, 0)));
	wr.num_sge = -1;
	say("negative=%s", code(post(wr)));
	wr.num_sge = 1;
	wr.opcode = 99;
	say("opcode=%s", code(post(wr)));
	wr = request(IBV_WR_SEND, 8);
	wr.send_flags |= IBV_SEND_INLINE;
	wr.sg_list->addr = 8;
	say("inline=%s", code(post(wr)));
	post(request(IBV_WR_RDMA_WRITE, -1));
	show(&a);
}

static void passes_a_wild_list(void)
{
	CONNECT();
	struct ibv_send_wr wr = request(IBV_WR_SEND, 8);
	wr.sg_list = (void *)8;
	post(wr);
}

/* The peer is on the host's second adapter. */
static void crosses_adapters(void)
{
	CREATE();
	b.attr.ah_attr = own_address();
	NEED((context = ibv_open_device(ibv_get_device_list(NULL)[1])) && (pd = ibv_alloc_pd(context)));
	struct ibv_ah_attr first = b.attr.ah_attr;
	create_side(&b, (struct options){ 0 }, 'b');
	a.attr.ah_attr = b.attr.ah_attr;
	a.attr.dest_qp_num = b.qp->qp_num;
	b.attr.ah_attr = first;
	b.attr.dest_qp_num = a.qp->qp_num;
	connect_both();
	post(request(IBV_WR_RDMA_WRITE, 100));
	show(&a);
	say("moved=%d", count(&b, 'a'));
}

/* Given a route to the hosts, a datagram that reached the kernel would be sent. The test has a namespace of its own. */
static void uses_its_address(void)
{
	struct sockaddr_in address = { AF_INET, htons(7500) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);

	memcpy(&address.sin_addr, own_address().grh.dgid.raw + 12, 4);
	say("%s", inet_ntoa(address.sin_addr));
	say("bind=%s", code(bind(listener, (void *)&address, sizeof address) || listen(listener, 1) ? errno : 0));
	say("connect=%s", code(connect(client, (void *)&address, sizeof address) ? errno : 0));
	int datagrams = socket(AF_INET, SOCK_DGRAM, 0);
	say("datagram=%s", code(sendto(datagrams, "x", 1, 0, (void *)&address, sizeof address) < 0 ? errno : 0));
}

#define CASE(name) { #name, name }
static const struct { const char *name; void (*run)(void); } cases[] = {
	CASE(never_receives), CASE(reuses), CASE(deregisters), CASE(unmaps), CASE(forgets_to_acknowledge),
	CASE(forgets_to_arm), CASE(locks_too_much), CASE(passes_nonsense), CASE(passes_a_wild_list),
	CASE(crosses_adapters), CASE(uses_its_address), CASE(remaps), CASE(disagrees_on_mtu),
	CASE(arms_too_late), CASE(scans_mailboxes), CASE(loads_by_path), { 0 },
};

int main(int argc, char **argv)
{
	int index = 0;

	setvbuf(stdout, NULL, _IONBF, 0);
	NEED(argc == 2 && (context = ibv_open_device(ibv_get_device_list(NULL)[0])) && (pd = ibv_alloc_pd(context)));
	while (NEED(cases[index].name), strcmp(argv[1], cases[index].name))
		index++;
	cases[index].run();
	putchar('\n');
	return 0;
}
