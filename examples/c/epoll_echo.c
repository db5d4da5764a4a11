/*
 * An echo server and its client, which sleep in epoll between completions as an event loop does.
 *
 * usage: epoll_echo PROVIDER
 */
#include "pair.h"

#include <sys/epoll.h>

enum { ROUNDS = 100 };

static struct side side;
static int epoll;
static int sent, received;

static void watch(struct fid_cq *cq)
{
	struct epoll_event event = { .events = EPOLLIN };
	int fd;

	CHECK(fi_control(&cq->fid, FI_GETWAIT, &fd));
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

static int read_one(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;
	ssize_t result = fi_cq_read(cq, &entry, 1);

	return result == -FI_EAGAIN ? 0 : CHECK(result);
}

static void read_both(void)
{
	sent += read_one(side.tx_cq);
	received += read_one(side.rx_cq);
}

static void run_until(const int *count, int wanted)
{
	struct fid *queues[] = { &side.tx_cq->fid, &side.rx_cq->fid };
	struct epoll_event event;

	for (read_both(); *count < wanted; read_both())
		/* Blocking is safe only after fi_trywait succeeds. */
		if (fi_trywait(side.fabric, queues, 2) == FI_SUCCESS)
			epoll_wait(epoll, &event, 1, -1);
}

static void send_number(int number)
{
	static struct fi_context2 context;
	static int outbox;
	int wanted = sent + 1;
	ssize_t result;

	outbox = number;
	while ((result = fi_send(side.ep, &outbox, sizeof outbox, NULL, side.peer, &context)) == -FI_EAGAIN)
		read_both();
	CHECK(result);
	run_until(&sent, wanted);
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s PROVIDER\n", argv[0]);
		return 2;
	}
	side = fork_pair();
	struct fi_info *hints = fi_allocinfo();
	struct fi_context2 context;
	int inbox;

	hints->fabric_attr->prov_name = strdup(argv[1]);
	hints->caps = FI_MSG;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	open_side(&side, hints, FI_WAIT_FD, 0);
	epoll = CHECK(epoll_create1(0));
	watch(side.tx_cq);
	watch(side.rx_cq);

	for (int round = 1; round <= ROUNDS; round++) {
		CHECK(fi_recv(side.ep, &inbox, sizeof inbox, NULL, FI_ADDR_UNSPEC, &context));
		if (side.rank == 1)
			send_number(round);
		run_until(&received, round);
		if (inbox != round) {
			fprintf(stderr, "round %d brought %d\n", round, inbox);
			return 1;
		}
		if (side.rank == 0)
			send_number(inbox);
	}
	if (side.rank == 1)
		printf("%d echoes\n", ROUNDS);
	return leave(&side);
}
